package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"unicode/utf16"
)

type versioned struct {
	Version int `json:"version"`
}

// fields are structs whose fields together make one JSON object.
type fields []any

func (f fields) write(w io.Writer) error {
	var members []string
	for _, part := range f {
		data, err := json.Marshal(part)
		if err != nil {
			return err
		}
		if inner := string(data[1 : len(data)-1]); inner != "" {
			members = append(members, inner)
		}
	}
	data, err := json.MarshalIndent(json.RawMessage("{"+strings.Join(members, ",")+"}"), "", "  ")
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(w, escapeJSON(string(data)))
	return err
}

// escapeJSON escapes what encoding/json leaves as it is and a terminal would obey.
func escapeJSON(text string) string {
	var out strings.Builder
	for _, r := range text {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}
