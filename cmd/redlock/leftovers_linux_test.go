package main

import (
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/test/rig"
	"github.com/redlock/redlock/internal/test/testenv"
)

// daemon is a script that ends once it has started a process in a new session.
const daemon = `echo "$(setsid -f sh -c 'echo pid=$$ ready; exec sleep 60 >&-')"`

func TestStepInAnotherSessionEndsBeforeTheNextHolder(t *testing.T) {
	t.Parallel()
	for _, wrapper := range []string{"setsid -w sh", "su nobody -s /bin/sh"} {
		for name, end := range map[string]func(fleet, *process, []*testenv.Link){
			"revoked": func(f fleet, _ *process, _ []*testenv.Link) { f.start("revoke job").exits(0) },
			"cut off": func(_ fleet, _ *process, links []*testenv.Link) {
				for _, l := range links {
					l.Cut()
				}
			},
			"TERM":              func(_ fleet, p *process, _ []*testenv.Link) { p.signal(syscall.SIGTERM) },
			"TERM to the group": func(_ fleet, p *process, _ []*testenv.Link) { p.signalGroup(syscall.SIGTERM) },
			"KILL":              func(_ fleet, p *process, _ []*testenv.Link) { p.signal(syscall.SIGKILL) },
		} {
			t.Run(strings.Fields(wrapper)[0]+", "+name, func(t *testing.T) {
				if strings.HasPrefix(wrapper, "su") && os.Getuid() != 0 {
					t.Skip("su would ask for a password")
				}
				f := newFleet(t)
				links, nodes := f.linked()
				// Even a program that answers TERM with status 0 does not get to leave its step behind.
				holder := f.script(shortTTL+" -nodes "+nodes+" job", "trap 'exit 0' TERM; "+wrapper+` -c 'echo pid=$$ ready; exec sleep 60' & wait`)
				end(f, holder, links)
				f.takeOver("job")
				holder.assertJobIsGone()
			})
		}
	}
}

func TestLossKillsAStepInAnotherSessionThoughTheProgramExitsWithZero(t *testing.T) {
	f := newFleet(t)
	holder := f.script(shortTTL+" job", `trap 'exit 0' TERM; setsid sh -c 'trap "" TERM; echo pid=$$ ready; exec sleep 60' & wait`)
	f.start("revoke job").exits(0)
	f.takeOver("job")
	holder.assertJobIsGone()
	holder.exits(70)
}

func TestWhatAFailedProgramLeavesGetsTerm(t *testing.T) {
	t.Parallel()
	for end, status := range map[string]int{"exit 3": 3, "kill -KILL $$": 128 + 9} {
		t.Run(end, func(t *testing.T) {
			f := newFleet(t)
			// The helper is slow to end, and leaves an orphan of its own when it does.
			f.env = []string{`HELPER=trap 'echo term; read line; sleep 60 & echo pid=$!; exit' TERM; ` + daemon + `; while :; do sleep 0.05; done`}
			holder := f.script("job", `exec 3<&0; sh -c "$HELPER" <&3 & sleep 60 & kill -STOP $!; read line; `+end)
			holder.send("\n")
			holder.await("term")
			f.start("run -wait 0 job -- echo ran").fails(75, "taken")
			holder.send("\n")
			holder.exits(status).assertJobIsGone()
			f.start("run -wait 0 job -- true").exits(0)
		})
	}
}

func TestDaemonOfASuccessfulProgramIsLetGo(t *testing.T) {
	f := newFleet(t)
	// The daemon never reaps the child that it leaves in the session.
	p := f.script("job", `sh -c 'sleep 0.1 & exec setsid sh -c "echo pid=\$\$ ready; exec sleep 60"' & read line`)
	defer statOf(p.pids()[0]).signal(syscall.SIGKILL)
	p.finish()
	f.start("run -wait 0 job -- true").exits(0)
	assert.True(t, runs(p.pids()[0]))
}

func TestTermEndsTheStepsOfASuccessfulProgram(t *testing.T) {
	f := newFleet(t)
	// The step's shell dies of the signal before the command has passed that on.
	p := f.script("job", `echo pid=$$; (setsid -w sh -c 'sleep 1; echo pid=$$ ready; exec sleep 60'; true) &`)
	p.signalGroup(syscall.SIGTERM)
	p.exits(0).assertJobIsGone()
}

func TestFirstProcessOfAContainerReapsWhileItWaits(t *testing.T) {
	f := newFleet(t)
	const container = "--user --map-root-user --pid --mount-proc --kill-child"
	probe := f.command("unshare", append(strings.Fields(container), "true")...).start()
	if <-probe.exited; !probe.cmd.ProcessState.Success() {
		t.Skip("no PID namespace can be made:", probe.stderr())
	}
	holder := f.hold("job")
	// The background shell stands for health checks, each of which leaves an orphan.
	p := f.command("unshare", append(strings.Fields(container), "sh", "-c", `exec 3<&0
		(read line; for i in $(seq 50); do (true &); done; echo checked) <&3 &
		exec "$0" run job -- sh -c 'echo ready; exec sleep 60'`, binary)...).start()
	f.awaitWaiter()
	first := childrenOf(p.cmd.Process.Pid)[0]
	p.send("\n")
	p.await("checked")
	rig.Eventually(t, "no zombie is left", func() bool { return len(childrenOf(first)) == 0 })

	holder.finish()
	p.await("ready")
	require.NoError(t, syscall.Kill(first, syscall.SIGTERM))
	p.exits(128 + 15)
	f.start("run -wait 0 job -- true").exits(0)
}
