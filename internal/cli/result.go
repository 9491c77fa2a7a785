package cli

import "github.com/offramp/offramp/plan"

// notes are the keys that JSON output has beside the library's.
type notes struct {
	Commands   []string `json:"commands,omitempty"`
	NotChecked []string `json:"notChecked,omitempty"`
	Ignored    []string `json:"ignored,omitempty"`
}

func (v *view) notes() notes {
	n := notes{NotChecked: v.notChecked, Ignored: v.ignored}
	for _, it := range v.next {
		if it.command {
			n.Commands = append(n.Commands, it.text)
		}
	}
	return n
}

// headline is the part of a verdict that every command's JSON has.
type headline struct {
	versioned
	Verdict plan.Verdict `json:"verdict"`
	Reason  plan.Reason  `json:"reason"`
	Message string       `json:"message"`
	Remedy  string       `json:"remedy"`
}

func headlineOf(r plan.Report) headline {
	return headline{versioned{plan.FormatVersion}, r.Verdict, r.Reason, r.Message, r.Remedy}
}

// conclude makes a plan the command's result, without showing it.
func (a *app) conclude(v *view) {
	p := v.Plan
	p.Record = plan.Record{} // It is the library's own, and in a dry run was never stored.
	a.verdict, a.result = p.Verdict, fields{p, v.notes()}
}

// finish concludes, and shows the screen unless JSON takes its place.
func (a *app) finish(v *view) {
	a.conclude(v)
	if a.format.value != "json" {
		a.screen.view(v)
	}
}
