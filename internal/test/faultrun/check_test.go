package main

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/checker"
)

// held makes up a hold on the first name. Its times are in seconds.
func held(acquired, until, released time.Duration, fence int64) checker.Hold {
	return checker.Hold{
		Target:   checker.Target{Kind: checker.Single, Name: 0, Span: 1},
		Acquired: acquired * time.Second, Until: until * time.Second, Released: released * time.Second, Fence: fence,
	}
}

func on(h checker.Hold, name, span int) checker.Hold {
	h.Name, h.Span = name, span
	if span > 1 {
		h.Kind = checker.Multi
	}
	return h
}

func as(h checker.Hold, kind checker.Kind) checker.Hold {
	h.Kind = kind
	return h
}

func TestTicketIsAdoptedOnceUnlessANodeRestarts(t *testing.T) {
	taker := func(issued, acquired time.Duration) checker.Hold {
		h := as(held(acquired, 99, acquired+1, 0), checker.Adopted)
		h.Issued = issued * time.Second
		return h
	}
	twice := []checker.Hold{taker(10, 11), taker(10, 15)}
	for _, c := range []struct {
		name     string
		holds    []checker.Hold
		fault    injection
		problems int
	}{
		{"two tickets", []checker.Hold{taker(10, 11), taker(13, 15)}, injected(t, "cut a link", 0, 0), 0},
		{"a restart in between", twice, injected(t, "restart a node empty", 12*time.Second, 13*time.Second), 0},
		{"another fault in between", twice, injected(t, "freeze a node", 12*time.Second, 13*time.Second), 1},
		{"a restart before", twice, injected(t, "restart a node empty", 8*time.Second, 9*time.Second), 1},
		{"a restart after", twice, injected(t, "restart a node empty", 16*time.Second, 17*time.Second), 1},
	} {
		h := &history{holds: c.holds, injections: []injection{c.fault}}
		assert.Len(t, h.checkTickets(), c.problems, c.name)
	}
}

// injected makes up a fault of the kind with this name, on the first nodes and the first slot.
func injected(t *testing.T, name string, from, to time.Duration) injection {
	kinds := kindsFor(asPromised)
	i := slices.IndexFunc(kinds, func(k *kind) bool { return k.name == name })
	require.NotEqual(t, -1, i, name)
	return injection{fault: fault{kind: kinds[i], nodes: []int{0, 1, 2, 3, 4}}, from: from, to: to}
}

// update reads and writes back under h.
func update(s *store, h checker.Hold) {
	values, _ := s.read(h)
	s.write(Access{h, values.next()})
}

// goodHistory makes up a run that passes.
func goodHistory(m mode) *history {
	h := newHistory(m)
	h.length = 2 * time.Second
	for i := range time.Duration(20) {
		hold := held(10*i+1, 10*i+9, 10*i+5, int64(i)+1)
		hold.Contended, hold.Kept = true, true
		h.holds = append(h.holds, hold)
		update(&h.store, hold)
	}
	h.store.write(Access{h.holds[0], Values{1}})
	for i := range time.Duration(minSuccesses) {
		hold := held(10*i+1, 10*i+9, 10*i+5, 0)
		taker := as(on(hold, 3, 1), checker.Adopted)
		taker.Issued = taker.Acquired
		h.holds = append(h.holds, on(hold, 1, 2), taker)
		for range permits {
			h.holds = append(h.holds, as(on(hold, 4, 1), checker.Reader), as(hold, checker.Permit))
		}
	}
	if m != asPromised {
		h.holds = append(h.holds, held(2, 9, 3, 0))
	}
	for _, method := range methods {
		h.calls[Call{method, succeeded}] = minSuccesses
	}
	for _, k := range kindsFor(m) {
		h.injections = append(h.injections, injection{fault: fault{kind: k, nodes: []int{0, 1, 2, 3, 4}}, tookEffect: true})
	}
	for slot := range h.recovered {
		h.recovered[slot] = true
	}
	return h
}

// change applies fn to every hold of a kind.
func (h *history) change(kind checker.Kind, fn func(i int, hold *checker.Hold)) {
	for i := range h.holds {
		if h.holds[i].Kind == kind {
			fn(i, &h.holds[i])
		}
	}
}

func TestEachCheckCanFail(t *testing.T) {
	for want, spoil := range map[string]func(*history){
		"a fence did not rise":     func(h *history) { h.holds[5].Fence = 2 },
		"the store lost an update": func(h *history) { h.store.write(Access{h.holds[19], Values{20}}) },
		"did not get every lock":   func(h *history) { h.recovered[2] = false },
		"a key":                    func(h *history) { h.leftovers = []string{"a key"} },
		"a goroutine":              func(h *history) { h.complaints = []string{"a goroutine"} },
		"holds, need 300":          func(h *history) { h.length = time.Minute },
		"adopted twice":            func(h *history) { h.holds[21].Issued = h.holds[27].Issued },
		"a kept hold was lost":     func(h *history) { loseKeptHold(h) },
		"0 multi-name holds":       func(h *history) { h.change(checker.Multi, func(_ int, x *checker.Hold) { x.Kind = checker.Single }) },
		"0 contended holds":        func(h *history) { h.change(checker.Single, func(_ int, x *checker.Hold) { x.Contended = false }) },
		"0 kept holds":             func(h *history) { h.change(checker.Single, func(_ int, x *checker.Hold) { x.Kept = false }) },
		"0 readers that joined":    func(h *history) { h.change(checker.Reader, func(i int, x *checker.Hold) { x.Name = i }) },
		"0 holds that took a last": func(h *history) { h.change(checker.Permit, func(i int, x *checker.Hold) { x.Name = i }) },
		"9 successes of Extend":    func(h *history) { h.calls[Call{"Extend", succeeded}]-- },
		"0 updates":                func(h *history) { h.store.accepted = 0 },
		"never had a late write":   func(h *history) { h.store.refusedWrites = 0 },
		"never took effect: cut":   func(h *history) { h.injections[0].tookEffect = false },
	} {
		t.Run(want, func(t *testing.T) {
			for _, m := range []mode{asPromised, expireEarly, noGuard, hideFailovers} {
				h := goodHistory(m)
				require.Empty(t, goodHistory(m).check())
				spoil(h)
				problems := h.check()
				require.Len(t, problems, 1)
				assert.Contains(t, problems[0].Text, want)
			}
		})
	}
}

func TestOverlapFailsAndIsExplained(t *testing.T) {
	h := goodHistory(asPromised)
	rival := held(2, 9, 3, 0)
	h.holds = append(h.holds, rival)
	h.revocations[0] = []time.Duration{rival.Acquired} // which excuses only a loss
	var out strings.Builder
	h.explain(&out, h.check())
	for _, want := range []string{"two holds overlap", held(1, 9, 5, 1).String(), rival.String(), "cut a link"} {
		assert.Contains(t, out.String(), want)
	}
}

func TestABrokenAssumptionMustGiveAnOverlap(t *testing.T) {
	for _, m := range []mode{expireEarly, noGuard, hideFailovers} {
		h := goodHistory(m)
		r := &run{history: h}
		require.True(t, r.longEnough(h.length))
		h.holds = h.holds[:len(h.holds)-1]
		assert.False(t, r.longEnough(h.length), "the run goes on until it finds one")
		problems := h.check()
		require.Len(t, problems, 1)
		assert.Contains(t, problems[0].Text, "no holds overlap")
	}
}

func TestStoreRefusesTheOlderHolder(t *testing.T) {
	var s store
	older, newer := held(0, 0, 0, 1), held(0, 0, 0, 2)
	stale, _ := s.read(older)
	value, _ := s.read(newer)
	assert.False(t, s.write(Access{older, stale.next()}), "the successor's read is enough")
	assert.True(t, s.write(Access{newer, value.next()}))
	_, ok := s.read(older)
	assert.False(t, ok)
	assert.True(t, s.write(Access{on(older, 1, 1), Values{1}}))
	assert.Empty(t, s.clobbers)
}

func TestStoreSeesTheUpdateLostToASharedFence(t *testing.T) {
	var s store
	first, second := held(1, 9, 2, 1), held(3, 9, 4, 1)
	stale, _ := s.read(first)
	update(&s, second)
	s.write(Access{first, stale.next()})
	assert.Equal(t, []Access{{first, stale.next()}}, s.clobbers)
}

func TestStoreTakesSeveralNamesTogether(t *testing.T) {
	var s store
	both, rival := on(held(0, 0, 0, 1), 0, 2), on(held(0, 0, 0, 2), 1, 1)
	stale, _ := s.read(both)
	update(&s, rival)
	assert.False(t, s.write(Access{both, stale.next()}))
	assert.Zero(t, s.counters[0].value, "half a transaction landed")

	both.Fence = rival.Fence
	assert.True(t, s.write(Access{both, stale.next()}))
	assert.Len(t, s.clobbers, 1, "the second counter lost an update")
}
