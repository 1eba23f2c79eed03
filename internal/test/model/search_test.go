//go:build !race

package model

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/quorum"
)

var ttl = flag.Uint("ttl", 0, "the TTL, in ticks; without it, nothing is searched")

func realRules(t *testing.T) rules {
	if *ttl == 0 {
		t.Skip("the search takes a minute, and needs -ttl 2")
	}
	require.True(t, *ttl >= 2 && *ttl <= 15, "-ttl must be from 2 to 15")
	return rules{ttl: ticks(*ttl), guarded: true, acquire: quorum.Acquire, renew: quorum.Confirm, revoke: func(n *node) { n.key = revoked }}
}

func TestTheRulesNeverGiveTwoHolders(t *testing.T) {
	states, path := search(realRules(t))
	t.Log(states, "states")
	assert.Empty(t, path, "two holders:\n%s", strings.Join(path, "\n"))
}

func TestWeakerRulesGiveTwoHolders(t *testing.T) {
	for name, weaken := range map[string]func(*rules){
		"no guard":                 func(r *rules) { r.guarded = false },
		"any earlier yes will do":  func(r *rules) { r.anyEarlierYes = true },
		"Revoke deletes the key":   func(r *rules) { r.revoke = func(n *node) { n.key, n.life = none, 0 } },
		"Revoke shortens its life": func(r *rules) { r.revoke = func(n *node) { n.key, n.life = revoked, 1 } },
		"a guarded majority extends": func(r *rules) {
			r.renew = func(t quorum.Tally, answers []quorum.Answer) quorum.Verdict {
				t[quorum.Yes], t[quorum.GuardedYes] = t[quorum.Yes]+t[quorum.GuardedYes], 0
				return quorum.Confirm(t, answers)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := realRules(t)
			weaken(&r)
			_, path := search(r)
			assert.NotEmpty(t, path)
			t.Log("\n" + strings.Join(path, "\n"))
		})
	}
}

// step is an action with its client and node.
type step struct {
	*action
	c, n int
}

func (s step) String() string {
	text := s.name
	if s.client {
		text = fmt.Sprintf("client %c: %s", 'A'+s.c, text)
	}
	if s.onNode {
		text += fmt.Sprint(" on node ", s.n)
	}
	return text
}

func allSteps() (steps []step) {
	for i := range actions {
		for c := range clients {
			for n := range nodes {
				if a := &actions[i]; (a.client || c == 0) && (a.onNode || n == 0) {
					steps = append(steps, step{a, c, n})
				}
			}
		}
	}
	return steps
}

// search returns how many states it has visited, and a shortest way to two holders if there is one.
func search(r rules) (states int, path []string) {
	type visit struct {
		state state
		from  int32 // the index of the visit before
		step  uint8
	}
	steps, visits, seen := allSteps(), []visit{{}}, map[fingerprint]bool{{}: true}
	var next state
	for i := 0; i < len(visits); i++ {
		if visits[i].state.twoHolders() {
			for ; i > 0; i = int(visits[i].from) {
				path = append(path, steps[visits[i].step].String())
			}
			slices.Reverse(path)
			break
		}
		for j, s := range steps {
			next = visits[i].state
			if s.apply(&r, &next, s.c, s.n); next == visits[i].state {
				continue
			}
			if key := next.fingerprint(); !seen[key] {
				seen[key] = true
				visits = append(visits, visit{next, int32(i), uint8(j)})
			}
		}
	}
	return len(visits), path
}
