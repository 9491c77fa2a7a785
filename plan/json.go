package plan

import (
	"cmp"
	"encoding/json"
	"fmt"
	"time"
)

// The versions of the JSON forms, each of which changes by itself. An earlier one is read.
// A later one is refused, since a field that we would drop could be a safety rule.
const (
	// FormatVersion is that of a [Plan].
	FormatVersion = 1
	// StateVersion is that of a [State].
	StateVersion  = 2
	recordVersion = 2
)

type versioned struct {
	Version int `json:"version"`
}

// decode reads a form whose version is known to us.
func decode[T stateJSON | planJSON | recordJSON](what string, newest int, data []byte) (form T, err error) {
	var v versioned
	if err := json.Unmarshal(data, &v); err != nil {
		return form, err
	}
	if v.Version < 1 || v.Version > newest {
		return form, fmt.Errorf("the %s has format version %d, and this release reads up to version %d", what, v.Version, newest)
	}
	return form, json.Unmarshal(data, &form)
}

// The same fields without the methods, so that encoding them does not recurse.
type (
	stateFields State
	planFields  Plan
)

type stateJSON struct {
	versioned
	stateFields
}

// MarshalJSON implements [json.Marshaler].
func (s State) MarshalJSON() ([]byte, error) {
	return json.Marshal(stateJSON{versioned{StateVersion}, stateFields(s)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *State) UnmarshalJSON(data []byte) error {
	form, err := decode[stateJSON]("state", StateVersion, data)
	if err != nil {
		return err
	}
	if *s = State(form.stateFields); form.Version == 1 {
		s.Evidence = cmp.Or(s.Evidence, Live) // Version 1 labelled only the weaker kinds.
	}
	return nil
}

type planJSON struct {
	versioned
	planFields
	RetryAfter duration `json:"retryAfter,omitempty"`
}

type duration time.Duration

func (d duration) MarshalText() ([]byte, error) { return []byte(time.Duration(d).String()), nil }

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := time.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}

// MarshalJSON implements [json.Marshaler].
func (p Plan) MarshalJSON() ([]byte, error) {
	if p.Steps == nil {
		p.Steps = []Step{} // Scripts iterate over it.
	}
	if p.Evidence == Live {
		p.Evidence = "" // To scripts, the key means that the evidence is weaker.
	}
	return json.Marshal(planJSON{versioned{FormatVersion}, planFields(p), duration(p.RetryAfter)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Plan) UnmarshalJSON(data []byte) error {
	form, err := decode[planJSON]("plan", FormatVersion, data)
	if err != nil {
		return err
	}
	*p = Plan(form.planFields)
	p.RetryAfter, p.Evidence = time.Duration(form.RetryAfter), cmp.Or(p.Evidence, Live)
	if len(p.Steps) == 0 {
		p.Steps = nil
	}
	return nil
}

type recordJSON struct {
	versioned
	Operations []operationJSON `json:"operations,omitempty"`
	Suspects   []suspect       `json:"suspects,omitempty"`
	// Removals are what version 1 had in place of Operations.
	Removals []removalV1 `json:"removals,omitempty"`
}

type operationJSON struct {
	Operation
	Wait clock `json:"wait,omitzero"`
	notes
}

func (form operationJSON) operation() Operation {
	op := form.Operation
	op.wait, op.notes = form.Wait, form.notes
	return op
}

// removalV1 had flags in place of a phase, and the time of a wait without its reason.
type removalV1 struct {
	operationJSON
	Requested time.Time `json:"requested"`
	Waiting   time.Time `json:"waiting"`
	Gone      bool      `json:"gone"`
	Stopped   bool      `json:"stopped"`
	Aborted   bool      `json:"aborted"`
}

func (old removalV1) migrate() Operation {
	op := old.operation()
	op.Kind, op.wait.Since, op.notes.Annotated = Removal, old.Waiting, old.Requested
	switch {
	case old.Stopped:
		op.Phase = HostOff
	case old.Gone:
		op.Phase = MemberGone
	case old.Aborted:
		op.Phase = CalledOff
	case op.claimed():
		op.Phase = Claimed
	default:
		op.Phase = Preparing
	}
	return op
}

// MarshalJSON implements [json.Marshaler].
func (r Record) MarshalJSON() ([]byte, error) {
	form := recordJSON{versioned: versioned{recordVersion}, Suspects: r.suspects}
	for _, op := range r.Operations {
		form.Operations = append(form.Operations, operationJSON{op, op.wait, op.notes})
	}
	return json.Marshal(form)
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Record) UnmarshalJSON(data []byte) error {
	form, err := decode[recordJSON]("record", recordVersion, data)
	if err != nil {
		return err
	}
	*r = Record{suspects: form.Suspects}
	for _, op := range form.Operations {
		r.Operations = append(r.Operations, op.operation())
	}
	for _, old := range form.Removals {
		r.Operations = append(r.Operations, old.migrate())
	}
	return nil
}
