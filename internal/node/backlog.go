package node

import (
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

// Writes records which nodes may have the key of a Create, and so need its Cleanup.
type Writes struct {
	ttl     time.Duration
	cleanup atomic.Pointer[Round] // nil until it is sent
	nodes   []write
}

type write struct {
	storedAt   atomic.Int64 // when the node last stored the key, in Unix ns; 0 for never
	unanswered atomic.Int32 // commands that may yet store it: a server that is paused runs them when it resumes
}

// NewWrites returns the record for a new key, which lives for ttl.
func (g *Group) NewWrites(ttl time.Duration) Writes {
	return Writes{ttl: ttl, nodes: make([]write, len(g.nodes))}
}

// noteSent records that r is on its way to a node. Exactly one noteEnded follows.
func (r *request) noteSent(node int) {
	if r.round.kind == create {
		r.round.op.Writes.nodes[node].unanswered.Add(1)
	}
}

// noteEnded records that r will not be sent again, and whether it has stored its key.
func (r *request) noteEnded(node int, stored bool, now time.Time) {
	if r.round.kind != create {
		return
	}
	w := &r.round.op.Writes.nodes[node]
	if stored {
		w.storedAt.Store(now.UnixNano())
	}
	if !r.mayHaveRun { // otherwise an earlier copy may still run, at any time
		w.unanswered.Add(-1)
	}
}

// cleansUp reports whether r is the clean-up of a key that the node may have, or may yet get.
func (r *request) cleansUp(node int) bool {
	w := r.round.op.Writes
	return r.round.kind == cleanup && w != nil && (w.nodes[node].storedAt.Load() != 0 || w.nodes[node].unanswered.Load() > 0)
}

// noteAllHaveRun records that the node has answered the clean-up r, and so has run every earlier command.
func (r *request) noteAllHaveRun(node int, now time.Time) {
	if w := &r.round.op.Writes.nodes[node]; w.unanswered.Swap(0) > 0 {
		w.storedAt.Store(now.UnixNano())
	}
}

// neededSince returns when the clean-up r was first sent, or when the node stored its key if that is later.
func (r *request) neededSince(node int) time.Time {
	return later(r.round.start, time.Unix(0, r.round.op.Writes.nodes[node].storedAt.Load()))
}

// keyExpiry returns when the key of the clean-up r is gone by itself, unless the node stores it later still.
func (r *request) keyExpiry(node int) time.Time {
	return r.neededSince(node).Add(r.round.op.Writes.ttl)
}

// backlog holds the clean-ups that a server has missed, until it answers again. Without it, a
// server that was paused would run the SETs that it had received, and keep their keys for a TTL.
//
// It needs no limit. A server that is down gets no new keys, so the backlog holds at most the
// clean-ups of those that it had.
type backlog struct {
	cleanups  map[string][]*request // by key
	newestAt  time.Time             // the latest neededSince among them
	retriedAt time.Time
	expiresAt time.Time // when the last of their keys expires; zero once forgetExpired has run
}

func (b *backlog) add(r *request, node int, now time.Time) {
	if len(b.cleanups) == 0 {
		*b = backlog{cleanups: map[string][]*request{}, retriedAt: now}
	}
	key := r.round.op.Key
	b.cleanups[key] = append(b.cleanups[key], r)
	b.newestAt, b.expiresAt = later(b.newestAt, r.neededSince(node)), later(b.expiresAt, r.keyExpiry(node))
}

// take removes and returns the clean-ups for key.
func (b *backlog) take(key string) []*request {
	cleanups := b.cleanups[key]
	delete(b.cleanups, key)
	return cleanups
}

// forgetExpired keeps only the clean-ups of keys that the node may yet get. It waits until all
// keys have expired, since a walk over 100,000 clean-ups holds up every call.
func (b *backlog) forgetExpired(node int, now time.Time) {
	if b.expiresAt.IsZero() || now.Before(b.expiresAt) {
		return
	}
	b.expiresAt = time.Time{}
	mayYetGetKey := func(r *request) bool { return r.round.op.Writes.nodes[node].unanswered.Load() > 0 }
	maps.DeleteFunc(b.cleanups, func(_ string, cleanups []*request) bool { return !slices.ContainsFunc(cleanups, mayYetGetKey) })
}

// retryDue reports whether it is time for another try. The pauses grow with the backlog's age.
func (b *backlog) retryDue(now time.Time) bool {
	due := now.Sub(b.retriedAt) >= max(250*time.Millisecond, b.retriedAt.Sub(b.newestAt)/3)
	if due {
		b.retriedAt = now
	}
	return due
}

// giveUp ends the delivery of r, unless it is a clean-up that the server needs: that goes into the backlog.
func (s *sender) giveUp(r *request, now time.Time) {
	r.noteEnded(s.node.index, false, now)
	if r.late = true; r.cleansUp(s.node.index) && !s.closed {
		s.backlog.add(r, s.node.index, now)
	}
}

func (s *sender) sendBacklog() {
	for _, cleanups := range s.backlog.cleanups {
		s.add(cleanups...)
	}
	s.backlog.cleanups = nil
}

// checkBacklog sends the backlog if that is due, or else finds out whether the server is back.
func (s *sender) checkBacklog(now time.Time) {
	if s.backlog.forgetExpired(s.node.index, now); len(s.backlog.cleanups) == 0 {
		s.backlog.cleanups = nil
		return
	}
	switch due := s.backlog.retryDue(now); {
	case s.down != nil && (due || !dialFailed(s.down)): // go-redis logs every failed dial, so dial rarely
		s.ping(now, false)
	case due && s.troubleLocked(now, s.node.timeout) == nil:
		s.sendBacklog()
	}
}

func later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
