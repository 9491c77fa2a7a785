package cli

import (
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"
)

// output is a stream that people read. Nothing reaches it without passing [escape].
type output struct {
	w      io.Writer
	colour bool
	// width is zero, for no wrapping, unless the stream is a terminal.
	width int
}

func newOutput(file *os.File) *output {
	o := &output{w: file}
	if isTerminal(file) {
		o.colour = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		o.width, _, _ = term.GetSize(int(file.Fd()))
	}
	return o
}

func isTerminal(file *os.File) bool { return term.IsTerminal(int(file.Fd())) }

// style is a Select Graphic Rendition code. It only ever repeats what the words say.
type style string

const (
	plain  style = ""
	bold   style = "1"
	green  style = "1;32"
	yellow style = "1;33"
	red    style = "1;31"
)

func (o *output) paint(s style, text string) string {
	if text = escape(text); !o.colour || s == plain {
		return text
	}
	return "\x1b[" + string(s) + "m" + text + "\x1b[0m"
}

func (o *output) line(text string) { fmt.Fprintln(o.w, escape(text)) }

// item is a sentence, which may be wrapped, or a command, which must not be.
type item struct {
	text    string
	command bool
	style   style
}

func sentences(texts ...string) []item {
	items := make([]item, len(texts))
	for i, text := range texts {
		items[i].text = text
	}
	return items
}

func command(text string) item { return item{text: text, command: true} }

// labelWidth fits the usual labels, and two spaces.
const labelWidth = 9

// section writes items, one under the other, beside a label.
func (o *output) section(s style, label string, items ...item) {
	width := max(labelWidth, len(label)+2)
	margin := o.paint(s, label) + strings.Repeat(" ", width-len(label))
	indent := "" // A command is set in from the sentence that leads to it.
	for _, it := range items {
		lines := []string{indent + it.text}
		if !it.command {
			lines, indent = wrap(escape(it.text), o.width-width), "  "
		}
		for _, line := range lines {
			fmt.Fprintln(o.w, margin+o.paint(it.style, line))
			margin = strings.Repeat(" ", width)
		}
	}
}

func wrap(text string, width int) []string {
	const narrowest, hang = 30, "   "
	var lines []string
	for width >= narrowest && len(text) > width {
		cut := strings.LastIndexByte(text[:width+1], ' ')
		if cut <= len(hang) {
			break
		}
		lines, text = append(lines, strings.TrimRight(text[:cut], " ")), hang+strings.TrimLeft(text[cut:], " ")
	}
	return append(lines, text)
}

// table writes rows in columns.
func (o *output) table(rows [][]item) {
	var widths []int
	for _, row := range rows {
		for i, cell := range row {
			if i == len(widths) {
				widths = append(widths, 0)
			}
			widths[i] = max(widths[i], utf8.RuneCountInString(escape(cell.text)))
		}
	}
	for _, row := range rows {
		var line strings.Builder
		for i, cell := range row {
			line.WriteString(o.paint(cell.style, cell.text))
			line.WriteString(strings.Repeat(" ", widths[i]-utf8.RuneCountInString(escape(cell.text))+2))
		}
		fmt.Fprintln(o.w, strings.TrimRight(line.String(), " "))
	}
}

// escape spells out what a terminal would obey or hide, such as ESC, a newline or a
// change of direction. Escaping twice changes nothing more.
func escape(text string) string {
	var out strings.Builder
	for _, r := range text {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
		} else {
			out.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return out.String()
}
