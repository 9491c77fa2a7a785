package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/offramp/offramp/plan"
)

// choice is a flag that takes one of a few words.
type choice struct {
	value   string
	allowed []string
}

func oneOf(initial string, allowed ...string) choice { return choice{initial, allowed} }

func (c *choice) String() string { return c.value }
func (c *choice) Type() string   { return strings.Join(c.allowed, "|") }

func (c *choice) Set(text string) error {
	if !slices.Contains(c.allowed, text) {
		return fmt.Errorf("want one of %s", strings.Join(c.allowed, ", "))
	}
	c.value = text
	return nil
}

func completeChoices(cmd *cobra.Command) {
	register := func(f *pflag.Flag) {
		if c, ok := f.Value.(*choice); ok {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, cobra.FixedCompletions(c.allowed, cobra.ShellCompDirectiveNoFileComp))
		}
	}
	cmd.Flags().VisitAll(register)
	cmd.PersistentFlags().VisitAll(register)
}

// seconds is a duration that kubectl takes as a bare number. Both forms work.
type seconds time.Duration

func (s *seconds) Type() string { return "seconds" }
func (s *seconds) String() string {
	if d := time.Duration(*s); d%time.Second != 0 {
		return d.String()
	}
	return strconv.FormatInt(int64(time.Duration(*s)/time.Second), 10)
}

func (s *seconds) Set(text string) error {
	if _, err := strconv.Atoi(text); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	*s = seconds(d)
	return err
}

// duration is a flag that refuses negative values.
type duration time.Duration

func (d *duration) Type() string { return "duration" }
func (d *duration) String() string {
	if *d == 0 {
		return "0" // So that the help leaves the default out.
	}
	return time.Duration(*d).String()
}

func (d *duration) Set(text string) error {
	parsed, err := time.ParseDuration(text)
	if err == nil && parsed < 0 {
		return errors.New("it must not be negative")
	}
	*d = duration(parsed)
	return err
}

// deadline is a flag whose zero value stands for the library's default, so that
// zero cannot be asked for.
type deadline struct{ *duration }

func (d deadline) Set(text string) error {
	if err := d.duration.Set(text); err != nil || *d.duration > 0 {
		return err
	}
	return errors.New("it must be more than zero, such as 1ms")
}

// grace is a deadline for which zero is allowed, and means the shortest there is.
type grace struct{ *duration }

func (g grace) Set(text string) error {
	err := g.duration.Set(text)
	*g.duration = max(*g.duration, 1)
	return err
}

func deadlineVar(flags *pflag.FlagSet, into *time.Duration, name, usage string) {
	flags.Var(deadline{(*duration)(into)}, name, usage)
}

// memberID is a flag that takes an ID as etcdctl prints it.
type memberID plan.MemberID

func (id *memberID) Type() string   { return "HEXID" }
func (id *memberID) String() string { return plan.MemberID(*id).String() }

func (id *memberID) Set(text string) error {
	parsed, err := plan.ParseMemberID(text)
	*id = memberID(parsed)
	return err
}
