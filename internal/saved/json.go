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
	jsonOfOurs = regexp.MustCompile(`^(\[\s*\{\s*"(Endpoint|endpoint|Status|took)"|` +
		`\{\s*"(header|members|alarms|apiVersion|kind|items|metadata|verdict|version"\s*:\s*\d+\s*,\s*"(verdict|now))")`)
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
	v, err := decodeJSON(text)
	if err != nil {
		end := faultIn(text)
		switch {
		case !jsonOfOurs.Match(text):
			// Go on from the line at fault, which may start an output of ours.
			s.pos = start + max(bytes.LastIndexByte(text[:end], '\n')+1, 1)
			return nil
		case len(bytes.TrimSpace(text[end:])) == 0:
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

// decodeJSON reads the object or array that text starts with.
func decodeJSON(text []byte) (*jsonValue, error) {
	v := &jsonValue{array: text[0] == '[', fields: map[string]json.RawMessage{}}
	in := jsonStream{json.NewDecoder(bytes.NewReader(text)), text}
	read := v.readField
	if v.array {
		read = v.readElement
	}
	err := in.each(read)
	v.raw = text[:in.InputOffset()]
	return v, err
}

// jsonStream decodes text piece by piece, so that a list is never in memory twice.
type jsonStream struct {
	*json.Decoder
	text []byte
}

// each calls read for each field of the next object, or each element of the next array.
func (in jsonStream) each(read func(jsonStream) error) error {
	_, err := in.Token()
	for err == nil && in.More() {
		err = read(in)
	}
	if err == nil {
		_, err = in.Token()
	}
	return err
}

// rest is the text from the start of the next value.
func (in jsonStream) rest() []byte { return bytes.TrimLeft(in.text[in.InputOffset():], ",: \t\n") }

func (v *jsonValue) readElement(in jsonStream) error {
	var element json.RawMessage
	err := in.Decode(&element)
	if len(v.fields) == 0 {
		v.strange = json.Unmarshal(element, &v.fields) != nil || len(v.fields) == 0
	}
	return err
}

func (v *jsonValue) readField(in jsonStream) error {
	token, err := in.Token()
	if err != nil {
		return err
	}
	key, _ := token.(string)
	var value json.RawMessage
	if key == "items" && bytes.HasPrefix(in.rest(), []byte("[")) {
		err = in.each(v.readItem)
	} else {
		err = in.Decode(&value)
	}
	v.fields[key] = value
	return err
}

// readItem decodes the header of one item of a list, and keeps its text for later.
func (v *jsonValue) readItem(in jsonStream) error {
	start := len(in.text) - len(in.rest())
	var h header
	err := in.Decode(&h)
	switch {
	case errors.As(err, new(*json.UnmarshalTypeError)):
		v.strange = true
	case err != nil:
		return err
	default:
		v.items = append(v.items, h.object(in.text[start:in.InputOffset()]))
	}
	return nil
}

// addJSONObjects adds a list, or a single object.
func (s *scanner) addJSONObjects(pos int, v *jsonValue) error {
	var list header
	var err error
	if v.has("items") {
		err = errors.Join(json.Unmarshal(v.fields["apiVersion"], &list.APIVersion), json.Unmarshal(v.fields["kind"], &list.Kind))
	} else {
		var h header
		err = json.Unmarshal(v.raw, &h)
		v.items = []*object{h.object(v.raw)}
	}
	if err != nil || v.strange {
		return s.truncated(pos, "kubectl's output")
	}
	return s.addObjects(pos, list, v.items)
}

func (s *scanner) addState(pos int, raw []byte) error {
	var version struct{ Version int }
	if json.Unmarshal(raw, &version) == nil && (version.Version < 1 || version.Version > plan.StateVersion) {
		return s.errorAt(pos, "the saved state has format version %d, and this release reads up to version %d",
			version.Version, plan.StateVersion)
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
