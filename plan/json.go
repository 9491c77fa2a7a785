package plan

import (
	"encoding/json"
	"fmt"
)

// FormatVersion is the version of the JSON forms of [State], [Plan] and [Record].
// Any other version is refused, since an unknown field could be a safety rule.
const FormatVersion = 1

// The same fields without the methods, so that encoding them does not recurse.
type (
	stateFields  State
	planFields   Plan
	recordFields Record
)

type versioned struct {
	Version int `json:"version"`
}

// MarshalJSON implements [json.Marshaler].
func (s State) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		versioned
		stateFields
	}{versioned{FormatVersion}, stateFields(s)})
}

// MarshalJSON implements [json.Marshaler].
func (p Plan) MarshalJSON() ([]byte, error) {
	if p.Steps == nil {
		p.Steps = []Step{} // Scripts iterate over it.
	}
	return json.Marshal(struct {
		versioned
		planFields
	}{versioned{FormatVersion}, planFields(p)})
}

// MarshalJSON implements [json.Marshaler].
func (r Record) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		versioned
		recordFields
	}{versioned{FormatVersion}, recordFields(r)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *State) UnmarshalJSON(data []byte) error { return decode("state", data, (*stateFields)(s)) }

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Plan) UnmarshalJSON(data []byte) error {
	err := decode("plan", data, (*planFields)(p))
	if len(p.Steps) == 0 {
		p.Steps = nil
	}
	return err
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Record) UnmarshalJSON(data []byte) error {
	return decode("removal record", data, (*recordFields)(r))
}

func decode[T stateFields | planFields | recordFields](what string, data []byte, into *T) error {
	var v versioned
	if err := json.Unmarshal(data, &v); err != nil {
		return err
	}
	if v.Version != FormatVersion {
		return fmt.Errorf("the %s has format version %d, and this release reads version %d", what, v.Version, FormatVersion)
	}
	var fresh T
	if err := json.Unmarshal(data, &fresh); err != nil {
		return err
	}
	*into = fresh
	return nil
}
