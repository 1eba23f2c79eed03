// Package hold keeps the state of one tenure of a lock, from Lock to Unlock, and
// times its renewal. It does no I/O.
package hold

import (
	"sync"
	"time"

	"github.com/redlock/redlock/internal/node"
)

// State says what a hold can still do. One that has left Live never returns to it.
type State uint8

// The states. Spent is Live with no extension left.
const (
	Live State = iota
	Spent
	Lost
	Released
)

// Hold is one tenure of a lock. Its exported fields are read-only.
type Hold struct {
	Token string
	Trace node.Trace
	Taken time.Time

	mu         sync.Mutex // guards all below
	until      time.Time
	extensions int // left
	fence      int64
	lost       bool
	reported   bool // Lose has been called
	released   bool
	done       chan struct{} // made on demand
	keeper     *keeper       // nil until Keep
}

// New returns a hold that is valid for validity from taken on.
func New(token string, trace node.Trace, taken time.Time, validity time.Duration, extensions int) *Hold {
	return &Hold{Token: token, Trace: trace, Taken: taken, until: taken.Add(validity), extensions: extensions}
}

func (h *Hold) state() State {
	switch {
	case h.released:
		return Released
	case h.lost || time.Until(h.until) <= 0:
		return Lost
	case h.extensions == 0:
		return Spent
	}
	return Live
}

// Valid reports whether the lock is held.
func (s State) Valid() bool { return s == Live || s == Spent }

// State returns the state now.
func (h *Hold) State() State {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.state()
}

// Until returns the end of the validity.
func (h *Hold) Until() time.Time {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.until
}

// WhileValid calls send, if the hold is valid, and keeps Release out meanwhile.
// So what send queues is ahead of the release on every node. It returns a
// channel that closes when the hold is released or known to be lost.
func (h *Hold) WhileValid(send func(until time.Time)) (State, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	if !s.Valid() {
		return s, nil
	}
	if h.done == nil {
		h.done = make(chan struct{})
	}
	send(h.until)
	return s, h.done
}

// Extend moves the end of the validity if the hold is Live, and returns the
// state that it found.
func (h *Hold) Extend(until time.Time) State {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	if s == Live {
		h.extensions--
		if until.After(h.until) {
			h.until = until
		}
	}
	return s
}

// Fence returns the hold's fence, or 0 for none. The first accepted number that
// is not 0 becomes the fence.
func (h *Hold) Fence(accepted int64) (int64, State) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.fence == 0 {
		h.fence = accepted
	}
	return h.fence, h.state()
}

// Disown ends the validity now, because the nodes no longer have the token.
func (h *Hold) Disown() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if past := time.Now().Add(-time.Nanosecond); past.Before(h.until) {
		h.until = past
	}
}

// Lose marks the hold as lost for good, and reports whether that is news.
func (h *Hold) Lose(cause error) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	news := !h.reported
	h.lost, h.reported = true, true
	h.end(cause)
	return news
}

// Release ends the hold and returns the state that it was in. lost gives the
// cause for the contexts of a hold that was not valid.
func (h *Hold) Release(lost error) State {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	h.released = true
	if s.Valid() {
		lost = nil
	}
	h.end(lost)
	return s
}

func (h *Hold) end(cause error) {
	if h.done != nil {
		close(h.done)
		h.done = nil
	}
	if h.keeper != nil {
		h.keeper.stop(cause)
	}
}
