package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/redlock/redlock"
)

// This file has the verbs that show and free locks. Names and owners come from other
// clients, so they are always quoted, and cannot act on a terminal.

// inspect prints the lock's status, also if there is no quorum.
func inspect(locks *redlock.Redlock, c *config) (int, error) {
	status, err := locks.Inspect(context.Background(), c.name)
	switch {
	case errors.Is(err, redlock.ErrInvalid):
	case c.json:
		err = errors.Join(err, printJSON(newStatusJSON(status)))
	case err == nil && !status.Held && !status.Stuck:
		err = printText(status.String() + "\nIf this is a semaphore, redlock list shows its permits.")
	default:
		err = errors.Join(err, printText(status.String()))
	}
	return statusOf(err), err
}

func list(locks *redlock.Redlock, c *config) (int, error) {
	statuses, err := locks.List(context.Background(), c.name)
	switch {
	case err != nil:
	case c.json:
		err = printJSON(newListJSON(statuses))
	default:
		w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		_, _ = fmt.Fprintln(w, "NAME\tKIND\tOWNER\tLEFT\tWAITERS")
		for _, s := range statuses {
			_, _ = fmt.Fprintln(w, row(s))
		}
		err = w.Flush()
	}
	return statusOf(err), err
}

func row(s redlock.Status) string {
	var kinds []string // a lock and a semaphore can share a name
	switch {
	case s.Readers:
		kinds = append(kinds, "readers")
	case s.MinHold:
		kinds = append(kinds, "min-hold")
	case s.Revoked:
		kinds = append(kinds, "revoked")
	case s.Held:
		kinds = append(kinds, "mutex")
	case s.Permits == 0: // it has a majority only if a node that does not answer has it too
		kinds = append(kinds, "unconfirmed")
		for _, n := range s.Nodes {
			s.Owner = cmp.Or(s.Owner, n.Owner)
		}
	}
	if s.Permits > 0 {
		kinds = append(kinds, fmt.Sprint("permits:", s.Permits))
	}
	label, left := "-", "-"
	if s.Owner != "" {
		label = owner(s)
	}
	if s.Held {
		left = timeLeft(s).String()
	}
	return fmt.Sprintf("%q\t%s\t%s\t%s\t%d", s.Name, strings.Join(kinds, ","), label, left, s.Waiters)
}

// revoke looks at the lock before and after, since Revoke does not say whom it met. A
// look that fails only makes the message poorer.
func revoke(locks *redlock.Redlock, c *config) (int, error) {
	ctx := context.Background()
	before, _ := locks.Inspect(ctx, c.name)
	call := locks.Revoke
	if c.now {
		call = locks.ForceUnlock
	}
	err := call(ctx, c.name)
	if err != nil && !errors.Is(err, redlock.ErrNotHeld) {
		return statusOf(err), err
	}
	after, _ := locks.Inspect(ctx, c.name)

	var text string
	switch {
	case err != nil && (after.Held || after.Stuck): // by a new holder, or by a key of another form
		return exitTaken, err
	case err != nil:
		text = fmt.Sprintf("nobody holds %q (a semaphore's permits cannot be revoked)", c.name)
	case c.now:
		text = fmt.Sprintf("freed %q, which %s held", c.name, owner(before))
	case after.Revoked:
		text = fmt.Sprintf("revoked %q from %s; it comes free in %v", c.name, owner(after), timeLeft(after))
	case before.MinHold:
		text = fmt.Sprintf("ended the minimum hold of %q by %s; it came free at once", c.name, owner(before))
	default:
		text = fmt.Sprintf("revoked %q from %s; it comes free within that holder's TTL", c.name, owner(before))
	}
	err = printText(text)
	return statusOf(err), err
}

func owner(s redlock.Status) string {
	if s.Owner == "" {
		return "an unnamed owner"
	}
	return strconv.Quote(s.Owner)
}

func timeLeft(s redlock.Status) time.Duration { return s.Remaining.Round(100 * time.Millisecond) }
