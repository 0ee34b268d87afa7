# vagrant up [ubuntu]                                     a VM with the daemon running
# vagrant ssh [ubuntu] -c /vagrant/scripts/test           the whole suite inside it

BOXES = {
  "debian" => "debian/bookworm64",
  "ubuntu" => "cloud-image/ubuntu-24.04", # bpf is not an active LSM here
}.freeze
CPUS = 2
MEMORY_MB = 8192 # the tests boot two QEMU guests at once

Vagrant.configure("2") do |config|
  BOXES.each do |name, box|
    config.vm.define name, primary: name == "debian", autostart: name == "debian" do |machine|
      machine.vm.box = box
      machine.vm.hostname = "agentwatch-#{name}"
    end
  end

  # A copy rather than a shared folder: it works with either provider and needs no NFS server.
  config.vm.synced_folder ".", "/vagrant",
                          type: "rsync",
                          rsync__exclude: [".venv*/", ".cache/", "__pycache__/", "objects/"]

  %w[libvirt virtualbox].each do |name|
    config.vm.provider name do |provider|
      provider.cpus = CPUS
      provider.memory = MEMORY_MB
    end
  end

  config.vm.provision "shell", path: "vagrant/provision", args: ["/vagrant"]
end
