package wait

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redlock/redlock/internal/fanout"
	"github.com/redlock/redlock/internal/quorum"
)

const (
	maxSplits     = 8
	maxSplitPause = 100 * time.Millisecond
)

// Split tells contenders that shared out a free lock's nodes, who should try
// again soon, from a holder, who is worth no haste. The zero value is ready.
type Split struct {
	retries int
	seen    []string
}

// Retry judges the values that the nodes had after a refused attempt that began
// at start; holder is Won if a majority had the same one.
//
// A contender has a new token in every attempt. So values that were all there
// before belong to a holder that is partly out of sight, or to nobody.
func (s *Split) Retry(start time.Time, holder quorum.Verdict, values []fanout.Answer) (pause time.Duration, retry bool) {
	old, fresh := false, false
	before := s.seen
	for _, v := range values {
		switch {
		case v.Vote != quorum.Yes:
		case slices.Contains(before, v.Text):
			old = true
		default:
			fresh = true
			s.seen = append(s.seen, v.Text)
		}
	}
	s.seen = s.seen[max(0, len(s.seen)-2*len(values)):]

	if holder == quorum.Won || old && !fresh || s.retries == maxSplits {
		s.retries = 0
		return 0, false
	}
	s.retries++
	window := min(time.Since(start)*time.Duration(s.retries), maxSplitPause)
	return rand.N(window + 1), true
}
