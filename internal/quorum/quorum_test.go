package quorum

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Each naive rule judges a finished vote, in the words of the errors' documentation.
var rules = map[string]struct {
	rule  func(Tally) Verdict
	naive func(n, yes, no, answered int) Verdict
}{
	"Reach": {Reach, func(n, _, _, answered int) Verdict {
		return first(2*answered > n, Won, false, Open)
	}},
	"Acquire": {Acquire, func(n, yes, _, answered int) Verdict {
		return first(2*yes > n, Won, 2*answered > n, Refused)
	}},
	"Confirm": {Confirm, func(n, yes, no, _ int) Verdict {
		return first(2*yes > n, Won, 2*(n-no) <= n, Refused)
	}},
	"Release": {Release, func(n, _, no, answered int) Verdict {
		return first(2*(n-no) <= n, Refused, 2*answered > n, Won)
	}},
}

func first(a bool, ifA Verdict, b bool, ifB Verdict) Verdict {
	switch {
	case a:
		return ifA
	case b:
		return ifB
	}
	return NoQuorum
}

// spread visits every way to add n votes, of the kinds from v on, to t.
func spread(t Tally, v Vote, n int, visit func(Tally)) {
	if v == Failed {
		t[v] += n
		visit(t)
		return
	}
	for k := 0; k <= n; k++ {
		next := t
		next[v] += k
		spread(next, v+1, n-k, visit)
	}
}

func TestAVerdictComesExactlyWhenItIsCertain(t *testing.T) {
	for name, r := range rules {
		for n := 1; n <= 7; n++ {
			spread(Tally{}, Pending, n, func(tally Tally) {
				possible := map[Verdict]bool{}
				want, cast := Open, tally
				cast[Pending] = 0
				spread(cast, Yes, tally[Pending], func(end Tally) {
					want = r.naive(n, end[Yes], end[No], n-end[Failed])
					possible[want] = true
				})
				if len(possible) > 1 {
					want = Open
				}
				require.Equal(t, want, r.rule(tally), "%s of %v", name, tally)
			})
		}
	}
}

func TestSurveyWaitsForAll(t *testing.T) {
	require.Equal(t, Open, Survey(Tally{Yes: 4, Pending: 1}))
	require.Equal(t, Won, Survey(Tally{Yes: 1, No: 2, Failed: 2}))
	require.Equal(t, NoQuorum, Survey(Tally{Yes: 2, Failed: 3}))
}

func TestValidity(t *testing.T) {
	require.Equal(t, 9868*time.Millisecond, Validity(10*time.Second, 30*time.Millisecond, 0.01))
	require.Equal(t, 8*time.Millisecond, Validity(10*time.Millisecond, 0, 0))
	require.Negative(t, Validity(time.Second, 990*time.Millisecond, 0.01))
}

func TestMinUptimeAllowsForWholeSeconds(t *testing.T) {
	require.EqualValues(t, 12, MinUptime(10*time.Second, 0.01))
	require.EqualValues(t, 2, MinUptime(10*time.Millisecond, 0.01))
	require.Positive(t, MinUptime(1<<63-1, 0.99))
}
