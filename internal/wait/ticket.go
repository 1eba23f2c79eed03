package wait

import (
	"context"
	"time"

	"github.com/redlock/redlock/internal/fanout"
	"github.com/redlock/redlock/internal/quorum"
)

// Patience is how long a caller waits while no majority answers.
const Patience = 10 * time.Second

// Outage is a run of attempts that no majority answered. The zero value is none.
type Outage struct {
	since, last time.Time
	permanent   bool
	err         error
}

// deadline is when a caller that began to wait at since gives up.
func (o Outage) deadline(since time.Time) time.Time {
	if o.since.After(since) {
		since = o.since
	}
	return since.Add(Patience)
}

// defeats reports whether a caller that began to wait at since should give up.
func (o Outage) defeats(since time.Time) bool {
	return o.err != nil && !o.last.Before(since) && (o.permanent || !o.last.Before(o.deadline(since)))
}

// Ticket is one caller's position in a line. Only that caller uses its methods.
type Ticket[A any] struct {
	room  *Room[A]
	line  *line[A]
	ctx   context.Context
	since time.Time
	delay Delay

	prev, next *Ticket[A]
	signal     chan struct{} // made when the caller first blocks
	defeat     Outage        // set when the caller should give up
	won        bool
}

func (t *Ticket[A]) alert() {
	if t != nil {
		select {
		case t.signal <- struct{}{}:
		default:
		}
	}
}

// Enter puts a caller, which has been waiting since then, in key's line. known is
// what Leave told a caller that it had to wait for. The caller must call Leave.
func (r *Room[A]) Enter(ctx context.Context, key string, since time.Time, delay Delay, known Outage) *Ticket[A] {
	t := &Ticket[A]{room: r, ctx: ctx, since: since, delay: delay}
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.lines[key]
	if l == nil {
		l = &line[A]{key: key}
		r.lines[key] = l
		if known.last.After(since) {
			l.outage, l.reason = known, known.err
		}
	}
	if known.defeats(since) {
		t.defeat = known
	}
	t.line, t.prev, l.last = l, l.last, t
	if t.prev != nil {
		t.prev.next = t
		return t
	}
	l.first = t
	if !l.due.IsZero() { // held back by Released
		r.queues.Join(key, r.place(l))
	}
	return t
}

// Turn blocks until the caller should try for the lock. It returns an attempt if
// the previous caller left one to finish. It returns false if the context ended,
// the room closed, or an outage defeated the caller.
func (t *Ticket[A]) Turn() (left *A, ok bool) {
	r, l := t.room, t.line
	r.mu.Lock()
	defer r.mu.Unlock()
	for t.defeat.err == nil && t.ctx.Err() == nil && r.ctx.Err() == nil {
		switch {
		case t != l.first:
			t.sleep(nil)
		case l.attempt != nil:
			left, l.attempt = l.attempt, nil
			return left, true
		case l.due.IsZero() || time.Until(l.due) <= 0:
			l.trying = true
			return nil, true
		default:
			t.sleep(time.After(time.Until(l.due)))
		}
	}
	return nil, false
}

// sleep lets go of the room's lock until something may have changed.
func (t *Ticket[A]) sleep(due <-chan time.Time) {
	if t.signal == nil {
		t.signal = make(chan struct{}, 1)
	}
	t.room.mu.Unlock()
	select {
	case <-t.signal:
	case <-due:
	case <-t.ctx.Done():
	case <-t.room.ctx.Done():
	}
	t.room.mu.Lock()
}

// Reason returns why the caller did not get the lock, or nil if nothing is known.
func (t *Ticket[A]) Reason() error {
	t.room.mu.Lock()
	defer t.room.mu.Unlock()
	if t.defeat.err != nil {
		return t.defeat.err
	}
	return t.line.reason
}

// Won records that the caller has the lock. Those behind it wait for reason.
func (t *Ticket[A]) Won(reason error) {
	t.room.mu.Lock()
	defer t.room.mu.Unlock()
	t.won = true
	t.line.reason, t.line.outage, t.line.split = reason, Outage{}, Split{}
}

// Refused records that the lock is taken. The caller must enter the place that
// it returns in the nodes' queues.
func (t *Ticket[A]) Refused(reason error) Place {
	t.room.mu.Lock()
	defer t.room.mu.Unlock()
	t.line.reason, t.line.outage = reason, Outage{}
	t.room.schedulePoll(t.line)
	return t.room.place(t.line)
}

// Saw takes what the nodes held after a refused attempt that began at start. If
// that shows no holder, the next attempt comes soon. Any goroutine may call it,
// also after Leave.
func (t *Ticket[A]) Saw(start time.Time, holder quorum.Verdict, values []fanout.Answer) {
	t.room.mu.Lock()
	defer t.room.mu.Unlock()
	if pause, retry := t.line.split.Retry(start, holder, values); retry {
		t.line.callBy(time.Now().Add(pause))
	}
}

// Unanswered records that no majority answered the attempt that began at start.
// The line leaves the nodes' queues, since it would waste every wake-up.
func (t *Ticket[A]) Unanswered(start time.Time, reason error, permanent bool) {
	r, l := t.room, t.line
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.outage.err != nil {
		start = l.outage.since
	}
	l.reason = reason
	l.outage = Outage{since: start, last: time.Now(), permanent: permanent, err: reason}
	r.leaveQueues(l, false)
	r.schedulePoll(l)
	if !l.outage.defeats(t.since) {
		l.callBy(l.outage.deadline(t.since))
		return
	}
	for w := l.first; w != nil; w = w.next {
		if l.outage.defeats(w.since) {
			w.defeat = l.outage
			w.alert()
		}
	}
}

// Leave takes the caller out of the line. An unfinished attempt goes to the next
// caller, since under overload the first is always about to give up. If there is
// none, the attempt is returned as orphan, and the caller must clean it up.
func (t *Ticket[A]) Leave(unfinished *A) (orphan *A, known Outage) {
	r, l := t.room, t.line
	r.mu.Lock()
	defer r.mu.Unlock()
	if unfinished != nil {
		l.attempt = unfinished
	}
	wasFirst := t == l.first
	t.unlink()
	switch {
	case l.first == nil:
		r.leaveQueues(l, t.won)
		delete(r.lines, l.key)
		if l.polling {
			r.polling--
		}
		orphan = l.attempt
	case wasFirst:
		r.promote(l, t.won)
	}
	if t.defeat.err != nil {
		return orphan, t.defeat
	}
	return orphan, l.outage
}

func (t *Ticket[A]) unlink() {
	if t.prev == nil {
		t.line.first = t.next
	} else {
		t.prev.next = t.next
	}
	if t.next == nil {
		t.line.last = t.prev
	} else {
		t.next.prev = t.prev
	}
	t.prev, t.next = nil, nil
}

// promote hands the line to its new first caller. If the last one gave up, its
// entry in the queues serves until the next poll: under overload, moving it each
// time would be most of the traffic.
func (r *Room[A]) promote(l *line[A], afterWin bool) {
	switch {
	case afterWin:
		l.trying = true // forgets the wake-ups that the winner used
		r.schedulePoll(l)
		r.queues.Join(l.key, r.place(l)) // ahead of the winner's release, so no wake-up is missed
	case l.trying && l.attempt == nil: // the turn was not used
		l.callBy(time.Time{})
	case !l.trying: // the new caller's delay may be shorter
		l.callBy(time.Now().Add(r.stretch(l.first.delay).Max))
	}
	l.first.alert()
}
