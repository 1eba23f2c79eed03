package node

import (
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestSweepsPassOverOwedCleanups(t *testing.T) {
	const keys, ttl = 100, 10 * time.Second
	start := time.Now()
	newRequest := func(key string, late bool) *request {
		return &request{late: late, round: &Round{start: start, op: Op{Key: key, Footprint: &Footprint{ttl: ttl}}}}
	}
	var q queue
	seenAfter := func(d time.Duration) (requests int) {
		q.sweep(start.Add(d), func(*request) bool { requests++; return d > ttl })
		return requests
	}
	for i := range keys {
		q.push(newRequest(strconv.Itoa(i), true))
	}

	require.Equal(t, keys, seenAfter(time.Second))
	require.Zero(t, seenAfter(2*time.Second), "none can have expired")
	require.Len(t, q.ready, keys, "all are sent when the node is back")

	var p pipeline
	q.take(&p, func(*request) bool { return false })
	for _, r := range p.requests {
		r.lane.again = append(r.lane.again, r)
	}
	q.giveBack(p.lanes, false)
	require.Equal(t, keys, seenAfter(3*time.Second), "a pipeline may have changed what is owed")

	q.wakeAll()
	require.Equal(t, keys, seenAfter(4*time.Second))

	brief := newRequest("0", true)
	brief.round.op.Footprint.ttl = 7 * time.Second
	q.push(brief)
	require.Equal(t, 2, seenAfter(5*time.Second), "a new request wakes its lane")
	require.Zero(t, seenAfter(6*time.Second))
	require.Equal(t, 2, seenAfter(7*time.Second), "the shortest TTL counts")

	q.push(newRequest("1", false))
	require.Equal(t, 4, seenAfter(8*time.Second))
	require.Equal(t, 4, seenAfter(9*time.Second), "a lane is swept while a caller waits for it")

	require.Equal(t, keys+2, seenAfter(ttl+time.Second))
	require.Empty(t, q.lanes)
	require.Empty(t, q.ready)
}
