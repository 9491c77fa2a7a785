// Package flagtext reads flags from another program's recorded command line.
package flagtext

import "strings"

// Value returns the value of a flag written as "--name=value" or "--name value", and
// whether the flag is there. The last one wins.
func Value(args []string, name string) (value string, found bool) {
	for i, arg := range args {
		if rest, ok := strings.CutPrefix(arg, name+"="); ok {
			value, found = rest, true
		} else if arg == name {
			if value, found = "", true; i+1 < len(args) && !strings.HasPrefix(args[i+1], "-") {
				value = args[i+1]
			}
		}
	}
	return value, found
}
