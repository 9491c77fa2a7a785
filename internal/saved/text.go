package saved

import (
	"bufio"
	"bytes"
	"io"
	"regexp"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// readText returns at most limit bytes of UTF-8 with plain line ends. A snapshot
// or an archive is turned away by its first bytes, however large it is.
func readText(r io.Reader, size, limit int64) ([]byte, error) {
	in := bufio.NewReader(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	if head, _ := in.Peek(512); bytes.IndexByte(head, 0) >= 0 {
		return nil, errNotText
	}
	if size > limit {
		return nil, errTooLarge
	}
	// A buffer of the file's size halves the peak memory of one that has to grow.
	text := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	if _, err := text.ReadFrom(io.LimitReader(in, limit+1)); err != nil {
		return nil, err
	}
	if int64(text.Len()) > limit {
		return nil, errTooLarge
	}
	return unpaste(text.Bytes()), nil
}

var terminalCode = regexp.MustCompile(`\x1b(\[[0-9;?]*[A-Za-z]|\][^\a\n]*\a)`)

// pasted pairs what terminals, browsers and `cat` add with what was meant.
var pasted = [][2]string{{"\r\n", "\n"}, {"\r", "\n"}, {"\u00a0", " "}, {"\ufeff", ""}, {"\u200b", ""}}

func unpaste(text []byte) []byte {
	for _, p := range pasted {
		if bytes.Contains(text, []byte(p[0])) { // ReplaceAll would copy regardless.
			text = bytes.ReplaceAll(text, []byte(p[0]), []byte(p[1]))
		}
	}
	if bytes.IndexByte(text, 0x1b) >= 0 {
		text = terminalCode.ReplaceAll(text, nil)
	}
	return text
}

// cutLine splits text after its first line.
func cutLine(text []byte) (line, rest []byte) {
	if i := bytes.IndexByte(text, '\n'); i >= 0 {
		return text[:i], text[i+1:]
	}
	return text, text[len(text):]
}
