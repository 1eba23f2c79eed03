package simtest

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/redlock/redlock/internal/format"
	"github.com/redlock/redlock/internal/test/rig"
)

// These tests show how a far process gets its turn on a small semaphore that a near one keeps busy.

// queueUpForPermit has callers of p wait for one of two permits. wake tells p that a slot is free.
func queueUpForPermit(f *rig.Fleet, p *rig.Process, callers int) (results []<-chan rig.Result, wake func(slot int)) {
	for range callers {
		results = append(results, queueUp(f, p.NewPermit("job", 2)))
	}
	channel := f.Admin[0].ZRange(f.Ctx, format.SlotQueueKey("job"), 0, 0).Val()[0]
	return results, func(slot int) { f.Run("publish " + channel + " " + format.SlotKey("job", slot)) }
}

func TestAWaiterThatKeepsLosingPermitsAsksToStayQueued(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Set(format.SlotKey("job", 0), "other")
		f.Set(format.SlotKey("job", 1), "other")
		_, wake := queueUpForPermit(f, f.Process(), 1)
		wake(0) // it loses a race, as its first attempt did
		time.Sleep(10 * ms)
		_, fraction := math.Modf(f.Admin[0].ZRangeWithScores(f.Ctx, format.SlotQueueKey("job"), 0, 0).Val()[0].Score)
		require.InDelta(t, 0.5, fraction, 0)
	})
}

// yieldToFarProcess has p release slot 0 while two of its callers wait, and an older process does on node 0 alone.
func yieldToFarProcess(f *rig.Fleet, p *rig.Process) (results []<-chan rig.Result, wake func(slot int)) {
	f.Set(format.SlotKey("job", 1), "other")
	holder := p.NewPermit("job", 2)
	require.NoError(f.T, holder.TryLock(f.Ctx))
	results, wake = queueUpForPermit(f, p, 2)
	woken := f.StandIn("unused", "far")
	f.Run("zadd "+format.SlotQueueKey("job")+" 2 far", 0) // it has waited since 1970

	p.Delay(2*ms).Delay(10*ms, 0)
	require.NoError(f.T, holder.Unlock(f.Ctx))
	require.Equal(f.T, format.SlotKey("job", 0), rig.Receive(f.T, woken).Payload)
	return results, wake
}

func TestAProcessThatWinsOnePermitStillHoldsBackFromAnother(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		results, wake := yieldToFarProcess(f, f.Process())
		f.Set(format.SlotKey("job", 1), "")
		wake(1)
		time.Sleep(300 * ms)
		requireIn(f, results[0])
		f.RequireValue(format.SlotKey("job", 0), "")
		require.NoError(t, (<-results[1]).Err, "it takes the permit when the far process does not")
	})
}

func TestAProcessHoldsBackFromAPermitThoughOneNodeHasWokenIt(t *testing.T) {
	rig.Simulate(t, 2, func(t *testing.T, f *rig.Fleet) {
		results, _ := yieldToFarProcess(f, f.Process())
		time.Sleep(300 * ms)
		f.RequireValue(format.SlotKey("job", 0), "")
		require.NoError(t, (<-results[0]).Err, "it takes the permit when the far process does not")
	})
}

// A second attempt would fail, and count as a lost race. After a few, the process would try spare
// slots, also those from which it holds back.
func TestASlowerNodesWakeUpForAPermitThatWasWonIsDropped(t *testing.T) {
	rig.Simulate(t, 1, func(t *testing.T, f *rig.Fleet) {
		f.Set(format.SlotKey("job", 0), "other")
		f.Set(format.SlotKey("job", 1), "other")
		p := f.Process(rig.NoPolling)
		results, wake := queueUpForPermit(f, p, 2)
		attempts := p.Delay(20 * ms).Wires.Count("set")
		f.Set(format.SlotKey("job", 0), "")
		wake(0)
		time.Sleep(5 * ms)
		wake(0) // it arrives while the attempt is under way
		time.Sleep(time.Second)
		requireIn(f, results[0])
		require.EqualValues(t, 1, attempts.Load())
	})
}
