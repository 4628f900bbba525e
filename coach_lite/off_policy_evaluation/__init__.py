"""How good a policy is, judged from episodes that another policy logged."""
