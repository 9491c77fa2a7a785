// Package words helps to write messages. It uses only the standard library, so that the planner may import it.
package words

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Count gives a number with its noun, which must have a regular plural.
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Few lists the first names, and counts the rest.
func Few(names []string, most int) string {
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Nearest returns up to three of the known names, the most like a mistyped one first.
func Nearest(name string, known []string) []string {
	distances := make(map[string]int, len(known))
	for _, k := range known {
		distances[k] = editDistance(name, k)
	}
	sorted := slices.SortedFunc(slices.Values(known), func(a, b string) int {
		return cmp.Or(cmp.Compare(distances[a], distances[b]), cmp.Compare(a, b))
	})
	return sorted[:min(len(sorted), 3)]
}

// editDistance is Levenshtein's, over no more than the length of a Kubernetes name.
func editDistance(a, b string) int {
	const longest = 253
	a, b = strings.ToLower(a[:min(len(a), longest)]), strings.ToLower(b[:min(len(b), longest)])
	row := make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := range len(a) {
		diagonal := row[0]
		row[0] = i + 1
		for j := range len(b) {
			if a[i] != b[j] {
				diagonal++
			}
			diagonal, row[j+1] = row[j+1], min(diagonal, row[j]+1, row[j+1]+1)
		}
	}
	return row[len(b)]
}
