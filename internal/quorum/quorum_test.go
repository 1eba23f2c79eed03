package quorum

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

// Each naive rule judges a finished vote, in the words of the errors' documentation.
var rules = map[string]struct {
	rule  Rule
	naive func(n, yes, no, answered int) Verdict
}{
	"Reach": {Reach, func(n, _, _, answered int) Verdict {
		return first(2*answered > n, Won, false, Undecided)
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
				want, cast := Undecided, tally
				cast[Pending] = 0
				spread(cast, Yes, tally[Pending], func(end Tally) {
					want = r.naive(n, end[Yes], end[No], n-end[Failed])
					possible[want] = true
				})
				if len(possible) > 1 {
					want = Undecided
				}
				if name == "Acquire" && want == Refused && tally.abstained() > 0 && tally[Pending] > 0 {
					return // it may wait to learn the reason
				}
				require.Equal(t, want, r.rule(tally, nil), "%s of %v", name, tally)
			})
		}
	}
}

func TestARefusalWaitsOnlyToLearnWhetherTheGuardIsItsReason(t *testing.T) {
	require.Equal(t, Undecided, Acquire(Tally{Abstain: 2, No: 1, Pending: 2}, nil))
	require.Equal(t, Refused, Acquire(Tally{Abstain: 3, Pending: 2}, nil))
	require.Equal(t, Refused, Acquire(Tally{Abstain: 1, No: 3, Pending: 1}, nil))
	require.True(t, Tally{Abstain: 3, No: 2}.Guarded())
	require.True(t, Tally{Abstain: 1, Yes: 2, Failed: 2}.Guarded())
	require.False(t, Tally{Abstain: 2, No: 1, Yes: 2}.Guarded())
}

func TestAllWaitsForEveryNode(t *testing.T) {
	require.Equal(t, Undecided, All(Tally{Yes: 4, Pending: 1}, nil))
	require.Equal(t, Won, All(Tally{Yes: 1, No: 2, Failed: 2}, nil))
	require.Equal(t, NoQuorum, All(Tally{Yes: 2, Failed: 3}, nil))
}

// judge applies rule to a node for each text: "?" is pending, "!" has failed and "" says no.
func judge(rule Rule, texts ...string) (Verdict, []Answer) {
	var tally Tally
	var answers []Answer
	for _, text := range texts {
		a := Answer{Vote: Yes, Text: text}
		if vote, ok := map[string]Vote{"?": Pending, "!": Failed, "": No}[text]; ok {
			a = Answer{Vote: vote}
		}
		tally[a.Vote]++
		answers = append(answers, a)
	}
	return rule(tally, answers), answers
}

func TestAgreement(t *testing.T) {
	for want, texts := range map[Verdict][]string{
		Won: {"a", "?", "a", "b", "a"}, Refused: {"a", "b", "", "c", "?"},
		Undecided: {"a", "b", "a", "", "?"}, NoQuorum: {"a", "b", "a", "", "!"},
	} {
		got, _ := judge(Agreement, texts...)
		require.Equal(t, want, got, texts)
	}
}

func TestASlotIsFreeOnlyOnAMajority(t *testing.T) {
	verdict, _ := judge(Vacancy, "100", "010", "001")
	require.Equal(t, Refused, verdict)
	verdict, answers := judge(Vacancy, "110", "011", "?")
	require.Equal(t, Won, verdict)
	require.Equal(t, []int{1}, FreeSlots(answers))
}

func TestDrift(t *testing.T) {
	require.Equal(t, 102*time.Millisecond, Drift(10*time.Second, 0.01))
	require.Equal(t, 2*time.Millisecond, Drift(10*time.Millisecond, 0))
}

func TestMinUptimeAllowsForWholeSeconds(t *testing.T) {
	require.EqualValues(t, 12, MinUptime(10*time.Second, 0.01))
	require.EqualValues(t, 2, MinUptime(10*time.Millisecond, 0.01))
	require.Positive(t, MinUptime(1<<63-1, 0.99))
}

func TestTheYesOfAGuardedNodeIsNoVote(t *testing.T) {
	for tally, want := range map[Tally]Verdict{
		{Yes: 3, Failed: 2}:                Won,
		{GuardedYes: 5}:                    NoQuorum,
		{Yes: 2, GuardedYes: 2, Failed: 1}: NoQuorum,
		{GuardedYes: 3, No: 1, Pending: 1}: NoQuorum,
		{GuardedYes: 2, No: 3}:             Refused,
	} {
		require.Equal(t, want, Confirm(tally, nil), "%v", tally)
	}
	require.Equal(t, Refused, Acquire(Tally{GuardedYes: 5}, nil))
}
