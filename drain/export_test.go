package drain

var Remedies = remedies
