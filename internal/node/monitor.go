package node

import (
	"sync"
	"sync/atomic"
)

// monitor tells the observer of one node's outages, in order and under no lock. A cluster is
// down while any of its shards is.
type monitor struct {
	onChange func(cause error)
	untold   atomic.Int32 // changes that the observer has yet to hear of

	mu     sync.Mutex // guards all below, and may be taken under any other
	down   int        // how many of the node's servers are
	closed bool
	told   <-chan struct{} // closed once the observer has heard of the latest change
}

// serverChanged notes that a server has gone down for cause, or is back if that is nil.
func (m *monitor) serverChanged(cause error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	wasDown := m.down > 0
	if cause != nil {
		m.down++
	} else {
		m.down--
	}
	if wasDown != (m.down > 0) && !m.closed {
		m.tell(cause)
	}
}

// close ends an outage, since nothing else would, and is the last that the observer hears.
func (m *monitor) close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.down > 0 && !m.closed {
		m.tell(nil)
	}
	m.closed = true
}

// tell never runs the observer on its caller's goroutine, so an observer may call Close.
func (m *monitor) tell(cause error) {
	previous, told := m.told, make(chan struct{})
	m.told = told
	m.untold.Add(1)
	go func() {
		<-previous
		m.onChange(cause)
		m.untold.Add(-1)
		close(told)
	}()
}
