package saved

import (
	"bytes"
	"encoding/json"
)

// cursor walks JSON and steps over what is not needed by its brackets alone, which is
// several times quicker than parsing it. The JSON library reads every value that is used.
type cursor struct {
	text []byte
	at   int
	// bad says that the text is not JSON. Every later call then returns at once.
	bad bool
}

// peek returns the next byte that is not space, or zero.
func (c *cursor) peek() byte {
	for ; !c.bad && c.at < len(c.text); c.at++ {
		if b := c.text[c.at]; b != ' ' && b != '\n' && b != '\t' {
			return b
		}
	}
	return 0
}

func (c *cursor) take(b byte) bool {
	if c.peek() != b {
		return false
	}
	c.at++
	return true
}

// each calls read, which must consume one element, for each element between two
// brackets. It steps over a value of any other kind.
func (c *cursor) each(open, shut byte, read func()) {
	if !c.take(open) {
		c.value()
		return
	}
	if c.take(shut) {
		return
	}
	for more := true; more; more = c.take(',') {
		read()
	}
	c.bad = !c.take(shut)
}

// fields calls read, which must consume the value, for each field of an object.
func (c *cursor) fields(read func(key []byte)) {
	c.each('{', '}', func() {
		quoted := c.peek() == '"'
		key := c.value()
		if c.bad = !quoted || !c.take(':'); !c.bad {
			read(key[1 : len(key)-1])
		}
	})
}

var structural = [256]bool{'"': true, '{': true, '}': true, '[': true, ']': true}

// value steps over one value and returns its text.
func (c *cursor) value() []byte {
	first := c.peek()
	text, i := c.text, c.at
	if !structural[first] { // A number, true, false or null.
		i += max(bytes.IndexAny(text[i:], ",]} \t\n"), 0)
	}
	for depth := 0; structural[first]; {
		for i < len(text) && !structural[text[i]] {
			i++
		}
		if i >= len(text) {
			i = c.at
			break
		}
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			depth++
		default:
			depth--
		}
		if i++; depth <= 0 {
			c.bad = depth < 0 || i > len(text)
			break
		}
	}
	if c.bad = c.bad || i == c.at; c.bad {
		return nil
	}
	value := text[c.at:i]
	c.at = i
	return value
}

// checked is value for one that must be valid throughout.
func (c *cursor) checked() []byte {
	value := c.value()
	c.bad = !json.Valid(value)
	return value
}

// object indexes a Kubernetes object, and reports whether it is shaped like one.
func (c *cursor) object() (o *object, ok bool) {
	var h header
	ok = c.peek() == '{'
	start := c.at
	text := func(into *string) { ok = json.Unmarshal(c.value(), into) == nil && ok }
	c.fields(func(key []byte) {
		switch string(key) {
		case "apiVersion":
			text(&h.APIVersion)
		case "kind":
			text(&h.Kind)
		case "metadata":
			c.fields(func(key []byte) {
				switch string(key) {
				case "name":
					text(&h.Metadata.Name)
				case "namespace":
					text(&h.Metadata.Namespace)
				case "labels":
					ok = json.Unmarshal(c.value(), &h.Metadata.Labels) == nil && ok
				default:
					c.value()
				}
			})
		case "spec":
			c.fields(func(key []byte) {
				if string(key) == "nodeName" {
					text(&h.Spec.NodeName)
				} else {
					c.value()
				}
			})
		default:
			c.value()
		}
	})
	return h.object(c.text[start:c.at]), ok
}
