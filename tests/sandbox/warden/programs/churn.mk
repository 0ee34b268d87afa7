# make itself writes files while its jobs end, each of which sends SIGCHLD.
JOBS := $(shell seq 400)
all: $(JOBS)
	@cat *.log | wc -l
$(JOBS):
	$(file >$@.log,$@)
	@touch $@
.INTERMEDIATE: $(JOBS)
