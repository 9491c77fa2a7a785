package cli

import (
	"regexp"
	"strings"
)

var shellWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// quote makes text one word of a shell command.
func quote(text string) string {
	if shellWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// operand quotes a name that must not be taken for a flag. It has to come last.
func operand(name string) string {
	if strings.HasPrefix(name, "-") {
		return "-- " + quote(name)
	}
	return quote(name)
}

// series joins words as in "A, B or C".
func series(conjunction string, words []string) string {
	if last := len(words) - 1; last > 0 {
		return strings.Join(words[:last], ", ") + " " + conjunction + " " + words[last]
	}
	return strings.Join(words, "")
}
