package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlock/redlock/internal/node"
	"github.com/redlock/redlock/internal/quorum"
)

// judge turns the facts about a node into its problems.
func (r *Result) judge(s node.Server, f facts, c Config) {
	r.RoundTrip, r.runID, r.Version = f.roundTrip, f.settings["run_id"], f.settings["redis_version"]
	if v := f.settings["valkey_version"]; v != "" { // its redis_version never changes
		r.Version = "Valkey " + v
	}
	role := f.role()
	if role != "master" {
		r.reject("replica", quorum.Failed, fmt.Errorf("its role is %s, not master", role), "use an independent master")
	}
	if role != "master" && role != "replica" {
		return // the advice below is for a server that stores keys
	}
	r.judgeFailover(s, f, c)
	if f.shard {
		r.reject("unwritable", quorum.Failed, node.ErrShard, "until then, locks on the other names fail")
		return
	}
	r.judgeCommands(f, c.Prefix)
	r.judgeSettings(f.settings, c.MinUptime > 0, r.judgeGuard(f, c))
	r.judgeSpeed(f, c.NodeTimeout)
}

// role takes a node for a master unless something says otherwise, since INFO may be denied.
func (f facts) role() string {
	switch s := f.settings; {
	case s["role"] == "slave", redis.IsReadOnlyError(f.errs["set"]):
		return "replica"
	case s["sentinel_masters"] != "": // a Sentinel's INFO has no role
		return "sentinel"
	default:
		return cmp.Or(s["role"], "master")
	}
}

// denied returns those of the commands that the user may not run.
func (f facts) denied(commands ...string) []string {
	return slices.DeleteFunc(slices.Clone(commands), func(name string) bool { return !node.Denied(f.errs[name]) })
}

func (r *Result) judgeFailover(s node.Server, f facts, c Config) {
	effect := "; the restart guard then stops new locks for a TTL, and leaves the gaps that docs/managed.md lists"
	if c.MinUptime == 0 || f.run.Err != nil {
		effect = "; with no restart guard, that gives two holders"
	}
	switch {
	case s.Cluster, s.Failover:
		r.warn("failover", "its client can switch to another server, and a failover can lose its locks"+effect)
	case f.settings["cluster_enabled"] == "1":
		r.warn("failover", "it is a shard of a cluster, and serves only its own slots; use an independent master, or redis+cluster:// or a cluster client")
	case f.settings["slave0"] != "":
		r.warn("failover", "it has a replica, and promoting that can lose its locks"+effect)
	}
	if s.Unknown {
		r.warn("unknown", "the client's type hides what it connects to, so make sure yourself that it always reaches the same server")
	}
}

func (r *Result) judgeCommands(f facts, prefix string) {
	// With no prefix, the ACL may forbid our key and yet allow the names of the locks.
	if err := f.errs["set"]; prefix == "" && node.Denied(err) && strings.Contains(err.Error(), "permissions to access") {
		r.warn("unknown", "the ACL allows only some keys, so no command could be tried; give their prefix to WithKeyPrefix")
		return
	}
	essential := []string{"set", "get", "del", "pexpire", "eval", "evalsha"}
	if denied := f.denied(essential...); len(denied) > 0 {
		cause := fmt.Errorf("it denies %s: %w", strings.Join(denied, ", "), f.errs[denied[0]])
		r.reject("denied", quorum.Failed, cause, "allow that on the keys under the key prefix")
		return
	}
	for _, name := range essential {
		if err := f.errs[name]; err != nil && f.role() == "master" {
			r.reject("unwritable", quorum.Failed, err, "it grants no lock until you cure that on the server")
			return
		}
	}
	if denied := f.denied("zadd", "zrem", "zpopmin", "publish", "subscribe"); len(denied) > 0 {
		r.warn("limited", "it denies "+strings.Join(denied, ", ")+
			", so it wakes no waiter; allow that on the keys and channels under the key prefix")
	} else if f.errs["subscribe"] != nil {
		r.warn("unknown", "it did not confirm a subscription, so it may wake no waiter; check its limit on connections, and any proxy")
	}
	if node.Denied(f.errs["pttl"]) {
		r.warn("limited", "it denies pttl, so Inspect cannot read its locks; allow that")
	}
}

// judgeGuard reports whether the restart guard covers the node.
func (r *Result) judgeGuard(f facts, c Config) (covered bool) {
	switch {
	case c.MinUptime == 0:
		return false
	case f.run.Err != nil && !c.Strict:
		return false
	case f.run.Err != nil:
		r.reject("denied", quorum.Failed, node.ErrNoUptime, "allow INFO")
	case f.guarded != nil:
		advice := fmt.Sprintf("it votes in %.0f s, so restart no other node until then", f.guarded.Left.Seconds())
		if !c.Strict {
			advice += "; if no hold was lost, Trust ends the wait"
		}
		r.reject("guarded", quorum.Abstain, f.guarded, advice)
	}
	return true
}

func (r *Result) judgeSettings(s map[string]string, guardOn, covered bool) {
	var unknown []string
	if s["run_id"] == "" {
		unknown = append(unknown, "it is a master that no other client here reaches")
	}
	switch policy := s["maxmemory_policy"]; {
	case s["maxmemory"] == "0", policy == "noeviction": // a hosted server may have a limit and not show it
	case policy == "":
		unknown = append(unknown, "maxmemory-policy is noeviction")
	default:
		r.warn("eviction", "maxmemory-policy "+policy+" evicts live locks when memory is full; set it to noeviction")
	}
	const persist = "set appendonly yes, appendfsync always and no-appendfsync-on-rewrite no"
	switch {
	case covered, s["appendonly"] == "yes" && s["appendfsync"] == "always" && s["no-appendfsync-on-rewrite"] != "yes":
	case guardOn:
		r.warn("persistence", "the restart guard cannot read its uptime, so a restart can give two holders; allow INFO, or "+persist)
	case s["aof_enabled"] == "0", s["appendfsync"] != "":
		r.warn("persistence", "the restart guard is off, so a restart can give two holders; turn it on, or "+persist)
	default:
		unknown = append(unknown, "it has appendonly yes and appendfsync always")
	}
	if len(unknown) > 0 {
		r.warn("unknown", "INFO or CONFIG GET does not tell, so make sure yourself that "+strings.Join(unknown, ", and that "))
	}
}

func (r *Result) judgeSpeed(f facts, timeout time.Duration) {
	const advice = "raise WithNodeTimeout, or use a nearer or less busy node"
	switch {
	case f.roundTrip >= timeout:
		r.reject("slow", quorum.Failed, fmt.Errorf("a round trip takes longer than the node timeout of %v", timeout), advice)
	case f.roundTrip > timeout/2:
		r.warn("slow", fmt.Sprintf("a round trip takes over half the node timeout of %v; %s", timeout, advice))
	case f.connect >= timeout:
		r.warn("slow", fmt.Sprintf("a new connection takes up to %v, so calls that need one can miss the node timeout of %v; %s",
			f.connect.Round(time.Millisecond), timeout, advice))
	}
}
