// Command mutate takes each safety rule out of offramp in turn, and confirms that a
// test then fails. It builds with an overlay, so it never changes the checkout.
//
//	go run ./test/mutate [-run REGEXP] [-jobs N] [-n]
//
// It exits with 1 if any rule can be taken out unnoticed.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"regexp"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"

	"golang.org/x/sync/errgroup"
)

func main() {
	pattern := flag.String("run", "", "take out only the rules whose file or name matches this `regexp`")
	jobs := flag.Int("jobs", runtime.GOMAXPROCS(0), "how many rules to try at a time")
	quotesOnly := flag.Bool("n", false, "only check that the source still has what each rule quotes")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, *pattern, max(*jobs, 1), *quotesOnly)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "mutate:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, pattern string, jobs int, quotesOnly bool) error {
	wanted, err := regexp.Compile(pattern)
	if err != nil {
		return err
	}
	root, err := moduleRoot(ctx)
	if err != nil {
		return err
	}
	all, err := allRules(root)
	if err != nil {
		return err
	}
	chosen := slices.DeleteFunc(all, func(r rule) bool { return !wanted.MatchString(r.String()) })
	if len(chosen) == 0 {
		return fmt.Errorf("no rule matches %q", pattern)
	}
	if err := checkQuotes(root, chosen); err != nil || quotesOnly {
		return err
	}
	if err := checkBaseline(ctx, root, chosen); err != nil {
		return err
	}

	var missed atomic.Int32
	var group errgroup.Group
	group.SetLimit(jobs)
	for _, r := range chosen {
		group.Go(func() error {
			switch test, err := r.try(ctx, root); {
			case ctx.Err() != nil:
				return ctx.Err()
			case err != nil:
				missed.Add(1)
				fmt.Printf("ERROR     %s: %s\n", r, err)
			case test == "":
				missed.Add(1)
				fmt.Printf("SURVIVED  %s\n", r)
			default:
				fmt.Printf("caught    %s (%s)\n", r, test)
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if n := missed.Load(); n > 0 {
		return fmt.Errorf("no test is known to fail without %d of %d rules", n, len(chosen))
	}
	fmt.Printf("a test fails without each of %d rules\n", len(chosen))
	return nil
}
