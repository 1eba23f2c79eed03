// Package hold keeps the state of a hold, which lasts from one Lock to its Unlock, and
// times its renewal. It does no I/O.
package hold

import (
	"sync"
	"sync/atomic"
	"time"
)

// State says what a hold can still do. One that has left Live never returns to it.
type State uint8

// The states. Spent is Live with no extension left.
const (
	Live State = iota
	Spent
	Lost
	Released
	HandedOff
)

// Hold is the validity of one hold, and its state.
type Hold struct {
	Acquired time.Time // read-only
	fence    atomic.Int64

	mu         sync.Mutex // guards all below
	until      time.Time
	extensions int // left
	lost       bool
	reported   bool // Lose has been called
	released   bool
	handedOff  bool
	done       chan struct{} // closed when the hold ends; nil until WhileValid needs it
	renewer    *renewer      // nil until Keep
}

// Begin makes a zero Hold valid for validity from acquired on.
func (h *Hold) Begin(acquired time.Time, validity time.Duration, extensions int) {
	h.Acquired, h.until, h.extensions = acquired, acquired.Add(validity), extensions
}

func (h *Hold) state() State {
	switch {
	case h.handedOff:
		return HandedOff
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

// WhileValid calls send, if the hold is valid, and keeps Release out meanwhile. So
// whatever it sends is ahead of the release on every node. ended closes when the hold
// ends or is known to be lost.
func (h *Hold) WhileValid(send func(until time.Time, ended <-chan struct{})) State {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	if s.Valid() {
		if h.done == nil {
			h.done = make(chan struct{})
		}
		send(h.until, h.done)
	}
	return s
}

// Extend moves the end of the validity, and returns Live if it did. An extension
// that is not counted works on a Spent hold too.
func (h *Hold) Extend(until time.Time, counted bool) State {
	h.mu.Lock()
	defer h.mu.Unlock()
	if s := h.state(); !s.Valid() || s == Spent && counted {
		return s
	}
	if counted {
		h.extensions--
	}
	if until.After(h.until) {
		h.until = until
	}
	return Live
}

// Fence returns the hold's fence, or 0 for none.
func (h *Hold) Fence() int64 { return h.fence.Load() }

// SetFence gives the hold its fence, unless it has one.
func (h *Hold) SetFence(accepted int64) { h.fence.CompareAndSwap(0, accepted) }

// Expire ends the validity now, because the nodes no longer have the token.
func (h *Hold) Expire() {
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

// Release ends the hold and returns the state that it was in. If it was not valid,
// its contexts end with causeIfLost.
func (h *Hold) Release(causeIfLost error) State {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	h.released = true
	if s.Valid() {
		causeIfLost = nil
	}
	h.end(causeIfLost)
	return s
}

// HandOff ends the hold if it is valid, and returns the state that it was in.
func (h *Hold) HandOff() State {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := h.state()
	if s.Valid() {
		h.handedOff, h.until = true, time.Time{}
		h.end(nil)
	}
	return s
}

func (h *Hold) end(cause error) {
	if h.done != nil {
		close(h.done)
		h.done = nil
	}
	if h.renewer != nil {
		h.renewer.stop(cause)
	}
}
