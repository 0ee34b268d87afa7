package agentwatch

import rego.v1

refunds := sum([h.count | some h in input.history; h.tool == "refund"; h.decision != "block"])

deny contains "no mail after reading records" if {
	input.tool == "mail"
	some h in input.history
	h.tool == "records"
	h.decision == "allow"
}

deny contains "at most two refunds" if {
	input.tool == "refund"
	refunds >= 2
}

deny contains sprintf("%v is too much for %s", [input.args.amount, input.user]) if {
	input.tool == "refund"
	not input.args.amount <= 100
}

deny contains "no deleting" if regex.match(`(?i)\brm\b`, input.args.command)

deny contains "only for Support" if {
	input.tool == "records"
	input.role != "Support"
}

decision := {"allow": false, "reason": concat("; ", sort(deny))} if count(deny) > 0

else := {"allow": true, "approval": true, "reason": "a person pays"} if input.tool == "pay"

else := false if input.session == "closed"

else := true if input.tool != "undecided"
