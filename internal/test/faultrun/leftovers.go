package main

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/test/checker"
)

// leftovers describes the keys that should not be on the nodes once all clients
// are idle. Releases that are under way, and the queue entries and keys of waiters that
// have gone, get until limit to go. If strict, the keys of locks cannot go by expiring.
func leftovers(ctx context.Context, nodes []*redis.Client, strict bool, limit time.Duration) (found []string) {
	await(ctx, limit, func() bool {
		found = nil
		for n, node := range nodes {
			keys, err := node.Keys(ctx, "*").Result()
			if err != nil {
				found = append(found, fmt.Sprintf("node %d cannot list its keys: %v", n, err))
			}
			// A lock's keys come first: they must not expire while the rest are read.
			for _, key := range keys {
				if strict && checker.IsLock(key) {
					node.Persist(ctx, key) // or expiry would hide a missing release
				}
			}
			for _, key := range keys {
				if !checker.IsRecord(key) {
					found = append(found, fmt.Sprintf("node %d still has the key %q", n, key))
				} else if left := node.PTTL(ctx, key).Val(); left == noExpiry || left > recordTTL(key) {
					found = append(found, fmt.Sprintf("on node %d, %q does not expire within %v", n, key, recordTTL(key)))
				}
			}
		}
		return len(found) == 0
	})
	return found
}

const noExpiry = -1 // as PTTL says it

// recordTTL is the longest that a record may outlive the work.
func recordTTL(key string) time.Duration {
	switch key {
	case foundersKey:
		return 30 * 24 * time.Hour
	case serverKey:
		return 2*time.Minute + guardTime
	}
	return time.Hour + time.Second // a fence's counter may be a little ahead of the clock
}
