package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

var errNoAnswer = errors.New("no answer was given")

// ask puts a question on the terminal and returns the answer in lower case.
func (a *app) ask(ctx context.Context, question string) (string, error) {
	fmt.Fprint(a.stderr, a.log.paint(bold, question)+" ")
	answer := make(chan string, 1)
	go func() { // A read cannot be cancelled. If ctx ends first, so does the process.
		defer close(answer)
		if line, err := a.answers.ReadString('\n'); err == nil {
			answer <- strings.ToLower(strings.TrimSpace(line))
		}
	}()
	select {
	case text, ok := <-answer:
		if ok {
			return text, nil
		}
		a.log.line("")
		return "", errNoAnswer
	case <-ctx.Done():
		a.log.line("")
		return "", ctx.Err()
	}
}

// agrees asks a question whose default answer is no.
func (a *app) agrees(ctx context.Context, question string) bool {
	answer, err := a.ask(ctx, question+" [y/N]")
	return err == nil && (answer == "y" || answer == "yes")
}

// askUntilStopped wants a whole word, which a key pressed during the drain does not give.
func (a *app) askUntilStopped(ctx context.Context, name string) error {
	a.log.section(yellow, "STOP", sentences(
		"Stop "+name+" for good now: power it off, or disable and stop its service.",
		"Until then it may join again, so offramp keeps watching. Leave this running.")...)
	for {
		if answer, err := a.ask(ctx, `Type "stopped" once it is off:`); err != nil || answer == "stopped" {
			return err
		}
	}
}
