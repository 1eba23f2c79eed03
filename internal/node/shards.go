package node

import (
	"context"
	"fmt"
	"iter"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// MasterFor returns the client of the shard that has key, or nil if this is no cluster. It does no I/O.
func (s Server) MasterFor(key string) *redis.Client {
	if cluster, ok := s.Client.(clusterClient); ok {
		master, _ := cluster.MasterForKey(endedContext, key)
		return master
	}
	return nil
}

// Shards yields the master of each shard, with the first of key(0), key(1) and so on that is in one of its
// slots. The master is nil if this is no cluster, or go-redis has not yet found the shards. It does no I/O.
func (s Server) Shards(key func(int) string) iter.Seq2[*redis.Client, string] {
	const enough = 1 << 17 // to fall into each of the 16,384 slots
	return func(yield func(*redis.Client, string) bool) {
		seen := map[*redis.Client]bool{}
		for n := 0; n == 0 || s.Cluster && n < enough; n++ {
			if master := s.MasterFor(key(n)); !seen[master] {
				if seen[master] = true; !yield(master, key(n)) {
					return
				}
			}
		}
	}
}

// Masters returns a client for each shard of a cluster, or else the server's own client.
func (s Server) Masters(ctx context.Context) ([]redis.UniversalClient, error) {
	cluster, ok := s.Client.(clusterClient)
	if !ok {
		return []redis.UniversalClient{s.Client}, nil
	}
	return Within(ctx, func() (owners []redis.UniversalClient, err error) {
		// go-redis also lists masters that have no slot, such as a dead one after a failover.
		var listed atomic.Int64
		err = cluster.ForEachMaster(ctx, func(context.Context, *redis.Client) error {
			listed.Add(1)
			return nil
		})
		for master := range s.Shards(strconv.Itoa) {
			if master != nil {
				owners = append(owners, master)
			}
			if len(owners) >= int(listed.Load()) {
				break
			}
		}
		return owners, err
	})
}

// CheckWhole returns [ErrShard] if the client reaches one shard of a cluster, and other shards have
// keys with this prefix. It reads 64 keys that do not exist, since an ACL rarely allows CLUSTER. So
// it passes a cluster of one shard, and can pass a shard that has over nine tenths of the slots.
func (s Server) CheckWhole(ctx context.Context, prefix string, timeout time.Duration) error {
	if s.Cluster {
		return nil
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, ErrTimeout)
	defer cancel()
	reads := map[string][]any{}
	for i := range 64 {
		key := fmt.Sprint(prefix, ":redlock:none:", i)
		reads[key] = []any{"get", key}
	}
	replies, err := Query(ctx, s.Client, reads)
	for _, reply := range replies {
		if moved(reply.Err()) {
			return ErrShard
		}
	}
	return err
}
