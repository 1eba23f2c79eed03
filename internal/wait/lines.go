package wait

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/random"
)

// Lines holds the waiting callers of one Redlock.
type Lines struct {
	ctx     context.Context // ends when the Redlock closes
	nodes   *node.Group
	timeout time.Duration // for each node
	channel string        // where this process is woken

	mu          sync.Mutex // guards all below, and every line
	lines       map[Lock]*line
	trying      map[Lock]bool        // the mutexes for which a caller is making an attempt of its own
	slotCounts  map[int]bool         // the Slots that lines have had; a wake-up does not say which it is for
	sharedPolls map[Lock]*sharedPoll // see runSharedPolls
	listening   map[string]time.Time // by channel, when a line last needed it
	recoveredAt time.Time            // when the lines were last told that an outage is over
}

// NewLines returns Lines in which nobody waits.
func NewLines(ctx context.Context, nodes *node.Group, timeout time.Duration, channel string) *Lines {
	return &Lines{
		ctx: ctx, nodes: nodes, timeout: timeout, channel: channel,
		lines: map[Lock]*line{}, trying: map[Lock]bool{}, slotCounts: map[int]bool{},
		sharedPolls: map[Lock]*sharedPoll{}, listening: map[string]time.Time{},
	}
}

// Busy reports whether some line may still have something to clean up.
func (ls *Lines) Busy() bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return len(ls.lines) > 0
}

// Wanted reports whether a caller in this process waits for lock.
func (ls *Lines) Wanted(lock Lock) bool {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return ls.lines[lock] != nil || ls.trying[lock]
}

// Wait gets the caller a hold, waiting for as long as the lock is taken.
func (ls *Lines) Wait(ctx context.Context, c Caller) (result Result) {
	// A caller that is alone tries for itself, so a free lock takes one round trip and no goroutine.
	// Others who come for a mutex meanwhile wait for the outcome, or they would split the votes.
	ls.mu.Lock()
	alone := ls.lines[c.Lock] == nil && !ls.trying[c.Lock] && c.Ready()
	if alone && c.Lock.Kind == Mutex {
		ls.trying[c.Lock] = true
	}
	ls.mu.Unlock()

	var own Failure
	if alone {
		own = c.attemptAlone(ctx, random.N(c.Lock.Slots), &result)
		if won := result.Hold != nil; won || ctx.Err() != nil {
			ls.leaveAlone(&c, won)
			return result
		}
	}

	w := &waiter{Caller: c, Result: result, left: make(chan struct{})}
	w.deadline, _ = ctx.Deadline()
	ls.mu.Lock()
	l := ls.line(c.Lock)
	l.enter(w)
	if alone {
		delete(ls.trying, c.Lock)
	}
	if !own.isZero() && l.failure.isZero() { // the line knows nothing yet, so it starts from this attempt
		l.lost(c.Since, own)
	}
	ls.mu.Unlock()

	select {
	case <-w.left:
	case <-ctx.Done():
	case <-ls.ctx.Done():
	}
	// A hold may have been granted just as ctx ended. The caller then has it, and is told so.
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if w.element != nil {
		l.patience = time.Since(w.Since)
		l.dismiss(w)
	}
	return w.Result
}

// leaveAlone ends a call that has needed no line, and tells those who have come since.
func (ls *Lines) leaveAlone(c *Caller, won bool) {
	if c.Lock.Kind != Mutex {
		return
	}
	ls.mu.Lock()
	defer ls.mu.Unlock()
	delete(ls.trying, c.Lock)
	if l := ls.lines[c.Lock]; l != nil {
		if won {
			l.won(0, c.Since, c.TTL)
		}
		l.alert()
	}
}

// line returns the line for lock, and starts one if there is none.
func (ls *Lines) line(lock Lock) *line {
	l := ls.lines[lock]
	if l == nil {
		l = &line{all: ls, lock: lock, changed: make(chan struct{}, 1), nextPoll: time.Now(), interrupt: func() {}}
		ls.lines[lock], ls.slotCounts[lock.Slots] = l, true
		go l.serve()
	}
	return l
}

// Releasing is called before a release of a slot. It returns since when the next caller in this
// process has waited, or the zero time. If other processes are in the queue, the release script
// enters that caller too, so the one that has waited longest is woken.
func (ls *Lines) Releasing(lock Lock, slot int) (nextSince time.Time) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if l := ls.lines[lock]; l != nil && lock.Kind != Readers {
		// A node whose queue lacks a far process for the moment wakes this one, which would always win.
		if l.heldHere = false; lock.Kind == Permits {
			l.releasing = append(l.releasing, slot)
			l.dropWakeUps(slot)
		}
		if w := l.first(); w != nil {
			l.joinQueues()
			return w.Since
		}
	}
	return time.Time{}
}

// Release describes the end of a hold.
type Release struct {
	Slot  int
	Since time.Time // when the call began that got the hold
	Delay Delay     // of that call
	Freed bool      // false if the key stays: after Handoff, or with WithMinHold
	Woken time.Time // if it has woken another process, since when that has waited
}

// Released is called when a hold of lock has ended, so that its Mutex is Ready again.
//
// The next caller in this process tries at once, unless the release has woken another process. This
// process would always win that race, so its line holds back for a moment, also if its next caller is
// yet to come. It holds back longer if the woken process was waiting before this hold's call began,
// since it has then lost once and may be far away. Without this, a far process waits until it gives up.
func (ls *Lines) Released(lock Lock, end Release) {
	const moment, longest = 100 * time.Millisecond, 400 * time.Millisecond
	ls.mu.Lock()
	defer ls.mu.Unlock()
	l := ls.lines[lock]
	if l != nil {
		l.releasing = slices.DeleteFunc(l.releasing, func(slot int) bool { return slot == end.Slot })
	}
	switch {
	case !end.Woken.IsZero():
		pause := min(end.Delay.Min, moment)
		if end.Woken.Before(end.Since) {
			pause = max(pause, min(time.Since(end.Woken), longest))
		}
		l = ls.line(lock)
		l.holdBackUntil = time.Now().Add(pause)
		l.pollWithin(pause)
	case l == nil:
		return
	case !end.Freed:
		l.pollWithin(0) // to learn when the key expires
	case lock.Kind != Readers:
		l.wake(end.Slot)
	}
	l.failure = cmp.Or(l.failure, taken)
	l.alert()
}

// sleep returns false if ctx ends or the Redlock closes first.
func (ls *Lines) sleep(ctx context.Context, d time.Duration) (slept bool) {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
	case <-ls.ctx.Done():
	}
	return false
}
