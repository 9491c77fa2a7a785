//go:build e2e

package bench

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// series holds the samples of each contender, by name.
type series[T cmp.Ordered] map[string][]T

func (s series[T]) add(name string, sample T) { s[name] = append(s[name], sample) }

func (s series[T]) median(name string) T {
	return slices.Sorted(slices.Values(s[name]))[len(s[name])/2]
}

func ms(d time.Duration) string { return fmt.Sprintf("%.1f ms", d.Seconds()*1000) }

func ratio(a, b time.Duration) string { return fmt.Sprintf("%.2fx", float64(a)/float64(b)) }

// roundTrips infers how many exchanges follow one another from what distance added.
func roundTrips(near, distant time.Duration) string {
	return fmt.Sprintf("%.1f", float64(distant-near)/float64(far))
}

// printTable writes to standard output, because the testing package cuts long logs short.
func printTable(title string, rows [][]string) {
	fmt.Printf("\n%s\n", title)
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		fmt.Fprintln(w, "  "+strings.Join(row, "\t"))
	}
	_ = w.Flush()
}
