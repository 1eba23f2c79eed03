package wait

import (
	"testing"

	"github.com/stretchr/testify/require"
)

// countingMutex counts how often the line asks whether it is ready.
type countingMutex struct {
	Client
	locked         bool
	asked, sharers int
}

func (m *countingMutex) Ready() bool {
	m.asked++
	return !m.locked
}

func TestALineDoesNotWalkPastTheCallersOfOneLockedMutex(t *testing.T) {
	l := &line{all: &Lines{}}
	enter := func(m *countingMutex) *waiter {
		w := &waiter{Caller: Caller{Client: m, Sharers: &m.sharers, Delay: Delay{Min: 1, Max: 1}}, left: make(chan struct{})}
		l.enter(w)
		return w
	}
	shared := &countingMutex{locked: true}
	oldest := enter(shared)
	for range 1000 {
		enter(shared)
	}
	l.dismiss(oldest)

	other := enter(&countingMutex{})
	require.Same(t, other, l.first(), "a caller with another Mutex is found behind them")

	l.dismiss(other)
	shared.asked = 0
	require.Nil(t, l.first())
	require.Equal(t, 1, shared.asked)
}
