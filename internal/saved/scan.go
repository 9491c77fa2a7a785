package saved

import (
	"bytes"
	"fmt"
)

// scanner finds the outputs in one file, among prompts, titles and warnings.
type scanner struct {
	into *Files
	file string
	text []byte
	// pos is the offset of the first byte that has not been read.
	pos int
	// end is that of the current line, kept because one line may hold many JSON values.
	end        int
	recognised bool
}

// A format reads the output that starts at the scanner's position, whose first
// line it is given without surrounding space. It moves the position if it does.
type format func(s *scanner, line []byte) error

var formats = []format{
	(*scanner).json,
	(*scanner).yaml,
	(*scanner).table,
	(*scanner).nodeTable,
	(*scanner).memberLines,
	(*scanner).endpointLine,
	(*scanner).alarmLine,
}

func (s *scanner) scan() error {
	for s.skipBlank() {
		start, line := s.pos, s.peek()
		for _, read := range formats {
			if err := read(s, line); err != nil {
				return err
			}
			if s.pos != start {
				break
			}
		}
		if s.pos == start {
			s.skipLine()
		}
	}
	return nil
}

// peek returns the current line without surrounding space.
func (s *scanner) peek() []byte {
	if s.end <= s.pos {
		line, _ := cutLine(s.text[s.pos:])
		s.end = s.pos + len(line)
	}
	return bytes.TrimSpace(s.text[s.pos:s.end])
}

func (s *scanner) skipLine() {
	_, rest := cutLine(s.text[s.pos:])
	s.pos = len(s.text) - len(rest)
}

// skipBlank moves to the next line with something on it, if there is one.
func (s *scanner) skipBlank() bool {
	for s.pos < len(s.text) && len(s.peek()) == 0 {
		s.skipLine()
	}
	return s.pos < len(s.text)
}

// unfinished reports whether the file ends in the middle of the current line.
func (s *scanner) unfinished() bool {
	return s.pos < len(s.text) && bytes.IndexByte(s.text[s.pos:], '\n') < 0
}

func (s *scanner) errorAt(pos int, format string, args ...any) error {
	return fmt.Errorf("line %d: %s", 1+bytes.Count(s.text[:pos], []byte("\n")), fmt.Sprintf(format, args...))
}

func (s *scanner) truncated(pos int, what string) error {
	return s.errorAt(pos, "%s is truncated or damaged; save it again", what)
}
