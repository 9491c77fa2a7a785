package saved

import (
	"bytes"
	"iter"
	"regexp"
	"strings"

	"sigs.k8s.io/yaml"
)

// Parsing YAML is many times slower than finding its lines, and a plan needs
// few of a cluster's objects. So this file only cuts kubectl's block style into
// objects by indentation and reads their names. The YAML library parses those that
// are wanted, and anything written in another style.

var (
	yamlStart = regexp.MustCompile(`^["']?(apiVersion|kind|items|metadata|spec|status|data|addressType)["']?:(\s|$)`)
	yamlKey   = regexp.MustCompile(`^["']?([a-z][A-Za-z]*)["']?:(\s|$)`)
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
	kind, _ := entries["kind"].scalar("kind")
	switch {
	// kubectl sorts keys, so that the kind follows the items or the data.
	case has("apiVersion") && has("items") && !strings.HasSuffix(kind, "List"),
		has("apiVersion") && has("data") && !has("kind"),
		kind == "List" && !has("items"):
		return s.truncated(start+len(doc)-1, "kubectl's YAML")
	case !has("kind") || !has("apiVersion") && kind != "List":
		return nil
	// Nothing closes a single object, but the API server ends every Node with this.
	case kind == string(kindNode) && bytes.Contains(entries["metadata"], []byte("resourceVersion:")) && !bytes.Contains(entries["status"], []byte("nodeInfo")):
		return s.truncated(start+len(doc)-1, "kubectl's YAML")
	}
	s.pos = start + len(doc)

	if items, ok := splitYAML(doc, entries["items"]); ok {
		list := header{Kind: kind}
		list.APIVersion, _ = entries["apiVersion"].scalar("apiVersion")
		return s.addObjects(start, list, items)
	}
	data, err := yaml.YAMLToJSON(doc)
	if err != nil {
		return s.truncated(start, "the YAML that starts here")
	}
	v, _ := splitJSON(data)
	return s.addJSONObjects(start, v)
}

// yamlDocument returns the document that text starts with, and its entries by key. It
// ends at a prompt, a warning, "---", or the repeated key of a document that follows.
func yamlDocument(text []byte, margin int) (block, map[string]block) {
	entries := map[string]block{}
	key, from, end := "", 0, 0
	for end < len(text) {
		line, rest := cutLine(text[end:])
		indent := indentOf(line)
		if content := line[indent:]; indent <= margin && !isFiller(content) && (indent < margin || !isItem(content)) {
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
	return content[0] == '-' && (len(content) == 1 || content[1] == ' ')
}

// splitYAML indexes a document's objects, unless its style needs a parser. list is
// its "items" entry, if it has one.
func splitYAML(doc, list block) ([]*object, bool) {
	if list == nil {
		o, ok := doc.object()
		return []*object{o}, ok
	}
	_, inline, body := list.pair()
	if len(inline) > 0 || anchor.Match(doc) {
		return nil, false
	}
	var items []*object
	for item := range body.entries() {
		o, ok := item.object()
		if !ok {
			return nil, false
		}
		items = append(items, o)
	}
	return items, true
}

// An anchor ties objects together, so that they cannot be parsed apart.
var anchor = regexp.MustCompile(`: &\w+(\n| [^&]*\n)`)

// block is a YAML mapping or sequence in block style, or one item of a sequence.
type block []byte

// entries yields each line at the block's own indentation, with the lines under it.
func (b block) entries() iter.Seq[block] {
	return func(yield func(block) bool) {
		margin, from, sequence := -1, 0, false
		for rest := []byte(b); len(rest) > 0; {
			at := len(b) - len(rest)
			var line []byte
			line, rest = cutLine(rest)
			indent := indentOf(line)
			switch {
			case margin >= 0 && indent > margin, isFiller(line[indent:]):
			case margin < 0:
				margin, from, sequence = indent, at, isItem(line[indent:])
			case sequence || !isItem(line[indent:]): // A mapping's sequences need no indentation.
				if !yield(b[from:at]) {
					return
				}
				from = at
			}
		}
		if margin >= 0 {
			yield(b[from:])
		}
	}
}

// pair splits an entry of a mapping into its key, what follows on that line, and the rest.
func (b block) pair() (key, inline []byte, body block) {
	line, rest := cutLine(b)
	key, inline, _ = bytes.Cut(line, []byte(":"))
	return bytes.Trim(key, ` "'`), bytes.TrimSpace(inline), rest
}

func (b block) field(name string) (inline []byte, body block) {
	for entry := range b.entries() {
		if key, inline, body := entry.pair(); string(key) == name {
			return inline, body
		}
	}
	return nil, nil
}

// scalar returns a field that is a simple word, or missing.
func (b block) scalar(name string) (string, bool) { return word(b.field(name)) }

func word(inline []byte, body block) (string, bool) {
	text := string(inline)
	if len(text) > 1 && (text[0] == '"' || text[0] == '\'') && text[len(text)-1] == text[0] {
		text = text[1 : len(text)-1]
	}
	for range body.entries() {
		return "", false
	}
	return text, !strings.ContainsAny(text, " \t\"'\\{[&*!|>#")
}

// detach makes an item a document of its own, without a copy, until restore is called.
func (b block) detach() (restore func()) {
	dash := indentOf(b)
	if b[dash] != '-' {
		return func() {}
	}
	b[dash] = ' '
	return func() { b[dash] = '-' }
}

// object indexes one object, or one item of a list.
func (b block) object() (*object, bool) {
	defer b.detach()()
	var h header
	simple := true
	read := func(into *string, inline []byte, body block) {
		text, ok := word(inline, body)
		*into, simple = text, simple && ok
	}
	for entry := range b.entries() {
		switch key, inline, body := entry.pair(); string(key) {
		case "apiVersion":
			read(&h.APIVersion, inline, body)
		case "kind":
			read(&h.Kind, inline, body)
		case "spec":
			simple = simple && (len(inline) == 0 || string(inline) == "{}")
			inline, body = body.field("nodeName")
			read(&h.Spec.NodeName, inline, body)
		case "metadata":
			for entry := range body.entries() {
				switch key, inline, body := entry.pair(); string(key) {
				case "name":
					read(&h.Metadata.Name, inline, body)
				case "namespace":
					read(&h.Metadata.Namespace, inline, body)
				case "labels":
					simple = simple && (len(inline) == 0 || string(inline) == "{}")
					h.Metadata.Labels = map[string]string{}
					for entry := range body.entries() {
						key, inline, body := entry.pair()
						var value string
						read(&value, inline, body)
						h.Metadata.Labels[string(key)] = value
					}
				}
			}
		}
	}
	if !simple || h.Metadata.Name == "" {
		h = header{}
		if yaml.Unmarshal(b, &h) != nil {
			return nil, false
		}
	}
	o := h.object(b)
	o.yaml = true
	return o, true
}
