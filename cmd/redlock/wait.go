package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/redlock/redlock"
)

// lock takes the lock. It says what is in the way after a second, and if it gives up.
func (j *job) lock(ctx context.Context) error {
	var err error
	quiet := j.takenStatus == 0
	switch {
	case j.try:
		err = j.mutex.TryLock(ctx)
	case quiet:
		err = j.mutex.Lock(ctx)
	default:
		err = j.waitAloud(ctx)
	}
	if errors.Is(err, redlock.ErrTaken) && ctx.Err() == nil && !quiet {
		return fmt.Errorf("%q: %w: %s", j.name, redlock.ErrTaken, cmp.Or(j.holder(ctx), j.noHolder()))
	}
	return err
}

func (j *job) waitAloud(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(time.Second, func() {
		reason := j.holder(ctx)
		if reason == "" {
			reason = cmp.Or(j.outage(ctx), j.noHolder())
		}
		if ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "redlock: waiting for %q: %s\n", j.name, reason)
		}
	}).Stop()
	return j.mutex.Lock(ctx)
}

// holder describes who has the lock, or returns "" if it sees nobody.
func (j *job) holder(ctx context.Context) string {
	if j.semaphore { // the status would be that of an unrelated lock of the same name
		return ""
	}
	s, err := j.locks.Inspect(ctx, j.name)
	if err != nil { // the smallest ACL allows only Holder
		s.Owner, s.Held, _ = j.locks.Holder(ctx, j.name)
	}
	switch {
	case s.Stuck:
		return "its key is no lock, or never expires"
	case s.Readers:
		return "held by readers"
	case s.MinHold:
		return fmt.Sprintf("held by %s for a minimum hold, which ends in %v", owner(s), timeLeft(s))
	case s.Revoked:
		return fmt.Sprintf("revoked from %s, and free in %v", owner(s), timeLeft(s))
	case s.Held:
		return "held by " + owner(s)
	}
	return ""
}

func (j *job) noHolder() string {
	if j.semaphore {
		return "no permit is free"
	}
	return "no holder was seen on a majority"
}

// outage says why the nodes can grant no lock, or returns "" if they can.
func (j *job) outage(ctx context.Context) string {
	report, err := j.locks.Check(ctx)
	answering := 0
	for _, n := range report.Nodes {
		if n.Usable || hasProblem(n, redlock.ProblemGuarded) {
			answering++
		}
	}
	switch {
	case err == nil:
		return ""
	case answering > len(report.Nodes)/2:
		return "nodes are inside the restart guard"
	}
	return "too few nodes answer"
}
