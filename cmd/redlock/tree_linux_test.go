package main

import (
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// It is not parallel, since it makes the whole test process adopt orphans.
func TestAWalkFindsAStepOnceThoughItsShellDies(t *testing.T) {
	for name, dieAt := range map[string]int{"before the step is found": 1, "after it": 2} {
		t.Run(name, func(t *testing.T) {
			job, err := newTree()
			require.NoError(t, err)
			t.Cleanup(func() { _, _, _ = syscall.RawSyscall(syscall.SYS_PRCTL, setChildSubreaper, 0, 0) })

			shell := exec.Command("sh", "-c", "sleep 60 & echo $!; wait")
			out, err := shell.StdoutPipe()
			require.NoError(t, err)
			require.NoError(t, shell.Start())
			var step int
			_, err = fmt.Fscan(out, &step)
			require.NoError(t, err)
			t.Cleanup(func() {
				_ = syscall.Kill(step, syscall.SIGKILL)
				_, _ = syscall.Wait4(step, nil, 0, nil)
			})

			var found []int
			for p := range job.all {
				if found = append(found, p.pid); len(found) == dieAt {
					require.NoError(t, shell.Process.Kill())
					require.Error(t, shell.Wait())
				}
			}
			require.Equal(t, []int{shell.Process.Pid, step}, found)
		})
	}
}
