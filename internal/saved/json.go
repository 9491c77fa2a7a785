package saved

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"

	"github.com/offramp/offramp/plan"
)

var (
	// A prompt such as "[root@cp-1 ~]#" does not start like this.
	jsonStart = regexp.MustCompile(`^(\{\s*("|\}|$)|\[\s*(\{|\]|$))`)
	// How the outputs that we read begin, to tell a damaged one from a stray log line.
	jsonOfOurs = regexp.MustCompile(`^(\[\s*\{\s*"(Endpoint|endpoint|Status|took)"|\{\s*"(header|members|alarms|apiVersion|kind|items|metadata|verdict|version"\s*:\s*\d+\s*,\s*"(verdict|now))")`)
	// The end of a list whose start has scrolled away, so that Nodes may be missing.
	jsonListEnd = regexp.MustCompile(`^"kind"\s*:\s*"List"`)
)

// json reads one JSON value, which may be followed by a prompt on the same line.
func (s *scanner) json(line []byte) error {
	if jsonListEnd.Match(line) {
		return s.truncated(s.pos, "the start of kubectl's JSON")
	}
	if !jsonStart.Match(line) {
		return nil
	}
	start := s.pos + bytes.Index(s.text[s.pos:], line[:1])
	text := s.text[start:]
	v, err := splitJSON(text)
	if err != nil {
		// A Decoder's offsets are not exact once it has failed.
		end := len(text)
		if syntax := (*json.SyntaxError)(nil); errors.As(json.Unmarshal(text, new(struct{})), &syntax) {
			end = int(syntax.Offset)
		}
		if jsonOfOurs.Match(text) {
			return s.truncated(start+end-1, "the JSON")
		}
		s.pos = start + max(bytes.LastIndexByte(text[:end], '\n')+1, 1)
		return nil
	}
	s.pos = start + len(v.raw)

	switch {
	case v.has("apiVersion") && (v.has("kind") || v.has("items")):
		return s.addJSONObjects(start, v)
	case v.has("verdict") && v.has("state"):
		return s.addState(start, v.fields["state"])
	case v.has("version") && v.has("etcd") && v.has("hostsKnown"):
		return s.addState(start, v.raw)
	}
	return s.addEtcdJSON(start, v)
}

// jsonValue is an object, or an array with the fields of its first element.
type jsonValue struct {
	raw    []byte
	array  bool
	fields map[string]json.RawMessage
	items  []*object
	// strange says that an item is not shaped like a Kubernetes object.
	strange bool
}

func (v *jsonValue) has(field string) bool {
	_, ok := v.fields[field]
	return ok
}

// splitJSON reads the value that text starts with. The items of a list are indexed
// one at a time and not copied, since they may be many.
func splitJSON(text []byte) (*jsonValue, error) {
	v := &jsonValue{array: text[0] == '[', fields: map[string]json.RawMessage{}}
	in := json.NewDecoder(bytes.NewReader(text))
	if _, err := in.Token(); err != nil {
		return nil, err
	}
	for first := true; in.More(); first = false {
		var value json.RawMessage
		if v.array {
			if err := in.Decode(&value); err != nil {
				return nil, err
			}
			if first {
				v.strange = json.Unmarshal(value, &v.fields) != nil
			}
			continue
		}
		token, err := in.Token()
		if err != nil {
			return nil, err
		}
		key, _ := token.(string)
		if key == "items" && bytes.HasPrefix(bytes.TrimLeft(text[in.InputOffset():], ": \t\n"), []byte("[")) {
			err = v.splitItems(in, text)
		} else {
			err = in.Decode(&value)
		}
		if err != nil {
			return nil, err
		}
		v.fields[key] = value
	}
	if _, err := in.Token(); err != nil {
		return nil, err
	}
	v.raw = text[:in.InputOffset()]
	return v, nil
}

func (v *jsonValue) splitItems(in *json.Decoder, text []byte) error {
	if _, err := in.Token(); err != nil {
		return err
	}
	for in.More() {
		from := in.InputOffset()
		var h header
		if err := in.Decode(&h); errors.As(err, new(*json.UnmarshalTypeError)) {
			v.strange = true
		} else if err != nil {
			return err
		}
		v.items = append(v.items, h.object(bytes.TrimLeft(text[from:in.InputOffset()], ", \t\n")))
	}
	_, err := in.Token()
	return err
}

func (s *scanner) addJSONObjects(pos int, v *jsonValue) error {
	var h header
	if !v.has("items") {
		v.strange = json.Unmarshal(v.raw, &h) != nil
		v.items = []*object{h.object(v.raw)}
	} else {
		v.strange = v.strange || json.Unmarshal(v.fields["apiVersion"], &h.APIVersion) != nil || json.Unmarshal(v.fields["kind"], &h.Kind) != nil
	}
	if v.strange {
		return s.truncated(pos, "kubectl's output")
	}
	return s.addObjects(pos, h, v.items)
}

func (s *scanner) addState(pos int, raw []byte) error {
	var version struct{ Version int }
	if json.Unmarshal(raw, &version) == nil && version.Version != plan.FormatVersion {
		return s.errorAt(pos, "the saved state has format version %d, and this release reads version %d", version.Version, plan.FormatVersion)
	}
	var saved plan.State
	if json.Unmarshal(raw, &saved) != nil {
		return s.truncated(pos, "the saved state")
	}
	if len(saved.Etcd.Members) > plan.MaxMembers {
		return s.errorAt(pos, "%v", errTooManyMembers)
	}
	s.into.states = append(s.into.states, saved)
	s.into.etcd.addObserved(s.file, saved.Etcd)
	s.recognised = true
	return nil
}
