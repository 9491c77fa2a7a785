package saved

import (
	"bytes"
	"iter"
	"regexp"
	"slices"
	"strings"

	goyaml "go.yaml.in/yaml/v2"
	"sigs.k8s.io/yaml"
)

// YAML libraries build a tree of the whole document, many times its size, and cannot
// tell where a pasted one ends. So this file finds the document and cuts a list at its
// items, both by indentation. All that is read from those pieces is read by a library.

var (
	yamlStart = regexp.MustCompile(`^["']?(apiVersion|kind|items|metadata|spec|status|data|addressType)["']?:(\s|$)`)
	yamlKey   = regexp.MustCompile(`^["']?([a-z][A-Za-z]*)["']?:(\s|$)`)
	// blockList opens a list whose items each start a line.
	blockList = regexp.MustCompile(`^\s*["']?items["']?:\s*(#.*)?$`)
	// An anchor ties items together, so that they cannot be parsed apart.
	anchor = regexp.MustCompile(`: &\w+(\n| [^&]*\n)`)
)

// maxMargin is how far a pasted document may be indented.
const maxMargin = 8

// yaml reads one of kubectl's YAML documents.
func (s *scanner) yaml(line []byte) error {
	start := s.pos
	margin := indentOf(s.text[start:])
	if margin > maxMargin || !yamlStart.Match(line) {
		return nil
	}
	doc, entries := yamlDocument(s.text[start:], margin)
	has := func(key string) bool { return entries[key] != nil }
	// A kind that cannot be read stays empty, and is refused below.
	var top header
	_ = goyaml.Unmarshal(slices.Concat(entries["apiVersion"], entries["kind"]), &top)

	// kubectl sorts keys, so that the kind follows the items or the data.
	lostEnd := has("items") && !strings.HasSuffix(top.Kind, "List") || has("data") && !has("kind")
	lostStart := top.Kind == "List" && !has("items")
	// Nothing closes a single object, but the API server ends every Node with its nodeInfo.
	servedNode := top.Kind == string(kindNode) && bytes.Contains(entries["metadata"], []byte("resourceVersion:"))
	cutNode := servedNode && !bytes.Contains(entries["status"], []byte("nodeInfo"))
	switch {
	case lostStart, has("apiVersion") && (lostEnd || cutNode):
		return s.truncated(start+len(doc)-1, "kubectl's YAML")
	case !has("kind"), !has("apiVersion") && top.Kind != "List":
		return nil
	}
	s.pos = start + len(doc)

	pieces := slices.Values([][]byte{doc})
	if has("items") {
		opening, list := cutLine(entries["items"])
		if !blockList.Match(opening) || anchor.Match(doc) {
			return s.addWholeYAML(start, doc)
		}
		pieces = yamlItems(list)
	}
	var items []*object
	for item := range pieces {
		o, err := yamlObject(item)
		if err != nil {
			return s.truncated(start, "the YAML that starts here")
		}
		items = append(items, o)
	}
	return s.addObjects(start, top, items)
}

// addWholeYAML adds a list that cannot be cut at its items.
func (s *scanner) addWholeYAML(pos int, doc []byte) error {
	var v *jsonValue
	data, err := yaml.YAMLToJSON(doc)
	if err == nil {
		v, err = decodeJSON(data)
	}
	if err != nil {
		return s.truncated(pos, "the YAML that starts here")
	}
	return s.addJSONObjects(pos, v)
}

// yamlDocument returns the document that text starts with, and its entries by key. It
// ends at a prompt, a warning, "---", or the repeated key of a document that follows.
func yamlDocument(text []byte, margin int) (doc []byte, entries map[string][]byte) {
	entries = map[string][]byte{}
	key, from, end := "", 0, 0
	for end < len(text) {
		line, rest := cutLine(text[end:])
		indent := indentOf(line)
		content := line[indent:]
		// A list's items need no more indentation than its key.
		nested := indent > margin || indent == margin && isItem(content)
		if !nested && !isFiller(content) {
			m := yamlKey.FindSubmatch(content)
			if m == nil || indent < margin {
				break
			}
			next := string(m[1])
			if next == key || entries[next] != nil || next == "error" || next == "warning" {
				break
			}
			entries[key] = text[from:end]
			key, from = next, end
		}
		end = len(text) - len(rest)
	}
	entries[key] = text[from:end]
	return text[:end], entries
}

func indentOf(line []byte) int {
	n := 0
	for n < len(line) && line[n] == ' ' {
		n++
	}
	return n
}

func isFiller(content []byte) bool { return len(bytes.TrimSpace(content)) == 0 || content[0] == '#' }

func isItem(content []byte) bool {
	return bytes.HasPrefix(content, []byte("- ")) || bytes.HasPrefix(content, []byte("-\n")) || string(content) == "-"
}

// yamlItems cuts a list before each line that is indented no more than its first.
func yamlItems(list []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		margin, from, end := -1, 0, 0
		for line := range bytes.Lines(list) {
			switch indent := indentOf(line); {
			case isFiller(line[indent:]):
			case margin < 0:
				margin, from = indent, end
			case indent <= margin:
				if !yield(list[from:end]) {
					return
				}
				from = end
			}
			end += len(line)
		}
		if margin >= 0 {
			yield(list[from:])
		}
	}
}

// yamlObject decodes the header of an object or a list's item, and keeps its text for later.
func yamlObject(item []byte) (*object, error) {
	var h header
	err := goyaml.Unmarshal(withoutBody(asDocument(item)), &h)
	o := h.object(item)
	o.yaml = true
	return o, err
}

// asDocument makes a list's item a document of its own.
func asDocument(text []byte) []byte {
	if !isItem(text[indentOf(text):]) {
		return text
	}
	return bytes.Replace(text, []byte("-"), []byte(" "), 1)
}

// withoutBody leaves out an object's spec and status, which are most of its text and
// no part of its header.
func withoutBody(doc []byte) (kept []byte) {
	margin, inBody := -1, false
	for line := range bytes.Lines(doc) {
		indent := indentOf(line)
		if content := line[indent:]; !isFiller(content) && (margin < 0 || indent <= margin) {
			margin = indent
			inBody = bytes.HasPrefix(content, []byte("spec:")) || bytes.HasPrefix(content, []byte("status:"))
		}
		if !inBody {
			kept = append(kept, line...)
		}
	}
	return kept
}
