// Package checker holds the checks that the fault run and the simulation share: that
// holds excluded each other, that fences rose, and what may be left afterwards.
package checker

import (
	"fmt"
	"strconv"
	"time"
)

// Kind is the way in which a hold came about.
type Kind uint8

// The kinds, and their number.
const (
	Single Kind = iota
	Multi
	Reader
	Permit
	Adopted
	Kinds
)

func (k Kind) String() string {
	return [Kinds]string{"mutex", "multi-name", "reader", "permit", "adopted"}[k]
}

// Fences reports whether holds of this kind exclude all others, and so have fences.
func (k Kind) Fences() bool { return k != Reader && k != Permit }

// Target is what a hold locks: Span names in a row, from the one with index Name.
type Target struct {
	Kind       Kind
	Name, Span int
}

// Names returns the names, which are also their keys.
func (t Target) Names() []string {
	names := make([]string, t.Span)
	for i := range names {
		names[i] = "lock-" + strconv.Itoa(t.Name+i)
	}
	return names
}

func (t Target) String() string { return fmt.Sprint(t.Kind, " ", t.Names()) }

// ID tells holds apart.
type ID struct {
	Client int32 // the number of its process; none is used twice
	Serial int32 // within that process
}

// Owner is the label in the token of a kept hold.
func (id ID) Owner() string { return fmt.Sprint(id.Client, "/", id.Serial) }

// Hold is one hold of a lock, as its client last reported it. Times are on the
// run's clock.
type Hold struct {
	ID
	Target
	Acquired  time.Duration
	Until     time.Duration
	Released  time.Duration // read just before Unlock or Handoff; 0 if the client died first
	Fence     int64         // 0 for none
	Issued    time.Duration // of the ticket, if it was adopted; no two have the same
	Kept      bool          // under KeepAlive, and subject to the liveness check
	Lost      bool          // it was kept, and KeepAlive gave up or let it expire
	Contended bool          // it took more than one attempt
}

// End is when the hold stopped excluding others.
func (h Hold) End() time.Duration {
	if h.Released == 0 {
		return h.Until
	}
	return min(h.Until, h.Released)
}

// Start is when the hold is first known to have excluded others. A client that is
// paused as Lock returns may read the clock only after Until. It still had the
// lock at that last instant.
func (h Hold) Start() time.Duration { return min(h.Acquired, h.End()) }

func (h Hold) String() string {
	return fmt.Sprintf("hold %d of client %d, %v: acquired %v, until %v, released %v, fence %d",
		h.Serial, h.Client, h.Target, h.Acquired, h.Until, h.Released, h.Fence)
}
