package plan

import (
	"encoding/json"
	"fmt"
	"time"
)

// The versions of the JSON forms. An earlier one is read, since each so far has only
// added fields. A later one is refused, since an unknown field could be a safety rule.
const (
	// FormatVersion is that of a [Plan].
	FormatVersion = 1
	// StateVersion is that of a [State].
	StateVersion = 2
	// RecordVersion is that of a [Record].
	RecordVersion = 2
)

// The same fields without the methods, so that encoding them does not recurse.
type (
	stateFields  State
	planFields   Plan
	recordFields Record
)

type planJSON struct {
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

type versioned struct {
	Version int `json:"version"`
}

// MarshalJSON implements [json.Marshaler].
func (s State) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		versioned
		stateFields
	}{versioned{StateVersion}, stateFields(s)})
}

// MarshalJSON implements [json.Marshaler].
func (p Plan) MarshalJSON() ([]byte, error) {
	if p.Steps == nil {
		p.Steps = []Step{} // Scripts iterate over it.
	}
	return json.Marshal(struct {
		versioned
		planJSON
	}{versioned{FormatVersion}, planJSON{planFields(p), duration(p.RetryAfter)}})
}

// MarshalJSON implements [json.Marshaler].
func (r Record) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		versioned
		recordFields
	}{versioned{RecordVersion}, recordFields(r)})
}

// UnmarshalJSON implements [json.Unmarshaler].
func (s *State) UnmarshalJSON(data []byte) error {
	return decode("state", StateVersion, data, (*stateFields)(s))
}

// UnmarshalJSON implements [json.Unmarshaler].
func (p *Plan) UnmarshalJSON(data []byte) error {
	var decoded planJSON
	if err := decode("plan", FormatVersion, data, &decoded); err != nil {
		return err
	}
	*p = Plan(decoded.planFields)
	if p.RetryAfter = time.Duration(decoded.RetryAfter); len(p.Steps) == 0 {
		p.Steps = nil
	}
	return nil
}

// UnmarshalJSON implements [json.Unmarshaler].
func (r *Record) UnmarshalJSON(data []byte) error {
	return decode("removal record", RecordVersion, data, (*recordFields)(r))
}

func decode[T stateFields | planJSON | recordFields](what string, newest int, data []byte, into *T) error {
	var v versioned
	if err := json.Unmarshal(data, &v); err != nil {
		return err
	}
	if v.Version < 1 || v.Version > newest {
		return fmt.Errorf("the %s has format version %d, and this release reads up to version %d", what, v.Version, newest)
	}
	var fresh T
	if err := json.Unmarshal(data, &fresh); err != nil {
		return err
	}
	*into = fresh
	return nil
}
