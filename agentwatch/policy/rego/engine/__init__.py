"""What runs in the process that evaluates a Rego file. Nothing else imports regopy."""
