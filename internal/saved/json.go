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
	if !jsonOfOurs.Match(text) && json.NewDecoder(bytes.NewReader(text)).Decode(new(json.RawMessage)) != nil {
		s.pos = start + max(bytes.LastIndexByte(text[:faultIn(text)], '\n')+1, 1)
		return nil
	}
	v, ok := splitJSON(text)
	if !ok {
		end := faultIn(text)
		if len(bytes.TrimSpace(text[end:])) == 0 {
			return s.errorAt(start+end-1, "the JSON is truncated; save it again")
		}
		return s.errorAt(start+end-1, "the JSON is truncated here, or is not valid; save it again")
	}
	s.pos = start + len(v.raw)

	switch {
	case v.array:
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

// faultIn returns the offset just past the first byte that is not valid JSON.
func faultIn(text []byte) int {
	if syntax := (*json.SyntaxError)(nil); errors.As(json.Unmarshal(text, new(struct{})), &syntax) {
		return int(syntax.Offset)
	}
	return len(text)
}

// splitJSON reads the value that text starts with. The items of a list are only indexed.
func splitJSON(text []byte) (*jsonValue, bool) {
	v := &jsonValue{array: text[0] == '[', fields: map[string]json.RawMessage{}}
	c := &cursor{text: text}
	if v.array {
		c.each('[', ']', func() {
			if element := c.checked(); len(v.fields) == 0 {
				v.strange = json.Unmarshal(element, &v.fields) != nil || len(v.fields) == 0
			}
		})
	} else {
		c.fields(func(key []byte) {
			if string(key) != "items" {
				v.fields[string(key)] = c.checked()
				return
			}
			v.fields["items"] = nil
			c.each('[', ']', func() {
				item, ok := c.object()
				v.items, v.strange = append(v.items, item), v.strange || !ok
			})
		})
	}
	v.raw = text[:c.at]
	return v, !c.bad
}

func (s *scanner) addJSONObjects(pos int, v *jsonValue) error {
	var list header
	if v.has("items") {
		v.strange = v.strange || json.Unmarshal(v.fields["apiVersion"], &list.APIVersion) != nil || json.Unmarshal(v.fields["kind"], &list.Kind) != nil
	} else {
		item, ok := (&cursor{text: v.raw}).object()
		v.items, v.strange = []*object{item}, !ok
	}
	if v.strange {
		return s.truncated(pos, "kubectl's output")
	}
	return s.addObjects(pos, list, v.items)
}

func (s *scanner) addState(pos int, raw []byte) error {
	var version struct{ Version int }
	if json.Unmarshal(raw, &version) == nil && (version.Version < 1 || version.Version > plan.StateVersion) {
		return s.errorAt(pos, "the saved state has format version %d, and this release reads up to version %d", version.Version, plan.StateVersion)
	}
	var saved plan.State
	if err := json.Unmarshal(raw, &saved); err != nil {
		return s.errorAt(pos, "the saved state is damaged: %s", cause(err))
	}
	if len(saved.Etcd.Members) > plan.MaxMembers {
		return s.errorAt(pos, "%v", errTooManyMembers)
	}
	s.into.states = append(s.into.states, saved)
	s.into.etcd.addObserved(s.file, saved.Etcd)
	s.recognised = true
	return nil
}
