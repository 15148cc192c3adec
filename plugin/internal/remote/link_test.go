package remote

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// flaky is a carrier that breaks in the middle of a write, once it has carried its share.
type flaky struct {
	net.Conn
	left int
}

func (f *flaky) Write(data []byte) (int, error) {
	f.left -= len(data)
	if f.left >= 0 {
		return f.Conn.Write(data)
	}
	n, _ := f.Conn.Write(data[:len(data)+f.left])
	return n, errors.Join(io.ErrClosedPipe, f.Close())
}

func TestNoByteIsLostOrDoubled(t *testing.T) {
	for seed := range uint64(10) {
		random, sides := rand.New(rand.NewPCG(seed, 0)),
			[2]*link{newLink(timingFor(time.Hour)), newLink(timingFor(time.Hour))}
		var carrying, talking sync.WaitGroup
		connections := 0
		carrying.Go(func() {
			for ; sides[0].Err() == nil; connections++ {
				here, there := net.Pipe()
				theirs := &flaky{there, random.IntN(4 * maxDataBytes)}
				carrying.Go(func() { sides[1].Carry(theirs) })
				sides[0].Carry(&flaky{here, random.IntN(4 * maxDataBytes)})
			}
		})
		for i, from := range sides {
			sent := make([]byte, 2<<20)
			_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(i)}).Read(sent)
			talking.Go(func() {
				for piece := range slices.Chunk(sent, 1000+int(seed)*30_000) {
					_, _ = from.Write(piece)
				}
			})
			talking.Go(func() {
				if got, err := io.ReadAll(io.LimitReader(sides[1-i], int64(len(sent)))); !bytes.Equal(got, sent) {
					t.Errorf("seed %d: other bytes came, %d of them: %v", seed, len(got), err)
				}
			})
		}
		talking.Wait()
		_, _ = sides[0].Close(), sides[1].Close()
		carrying.Wait()
		if connections < 2 {
			t.Errorf("seed %d: no connection broke", seed)
		}
	}
}

func TestAnIdleLinkLastsAndASilentOneIsLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timing := timingFor(time.Minute)
		near, far := newLink(timing), newLink(timing)
		here, there := net.Pipe()
		go near.Carry(here)
		go far.Carry(there)
		time.Sleep(time.Hour)
		if !near.IsUp() || !far.IsUp() {
			t.Fatal("an idle link went down")
		}
		_ = here.Close()
		time.Sleep(time.Minute)
		if near.Err() != nil || far.Err() != nil {
			t.Fatal("the link ended within the outage")
		}
		<-far.Done()
		if _, err := near.Read(make([]byte, 1)); !errors.Is(err, errLost) {
			t.Errorf("reading gave %v", err)
		}
	})
}

// narrow is a carrier that takes a time for each KiB. With dropsData, only heartbeats get through it.
type narrow struct {
	net.Conn
	perKiB    time.Duration
	dropsData bool
}

func (n narrow) Write(data []byte) (int, error) {
	if n.dropsData && len(data) > headerBytes {
		return 0, errors.Join(io.ErrClosedPipe, n.Close())
	}
	for piece := range slices.Chunk(data, 1024) {
		time.Sleep(n.perKiB)
		if _, err := n.Conn.Write(piece); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

func TestOnlyProgressKeepsALink(t *testing.T) {
	for _, dropsData := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			timing := timingFor(time.Minute)
			near, far := newLink(timing), newLink(timing)
			var carrying sync.WaitGroup
			connections := 0
			carrying.Go(func() {
				for ; near.Err() == nil; connections++ {
					here, there := net.Pipe()
					carrying.Go(func() { far.Carry(narrow{there, time.Second, dropsData}) })
					near.Carry(here)
					time.Sleep(time.Second)
				}
			})
			sent, began := make([]byte, 1<<20), time.Now()
			_, _ = far.Write(sent)
			got, err := io.ReadAll(io.LimitReader(near, int64(len(sent))))
			took := time.Since(began)
			_, _ = near.Close(), far.Close()
			carrying.Wait()
			if dropsData && (len(got) > 0 || err == nil || took > timing.Timeout+timing.Silence) {
				t.Errorf("a link that carries only heartbeats gave %d bytes and %v after %v", len(got), err, took)
			}
			if !dropsData && (len(got) != len(sent) || connections != 1) {
				t.Errorf("a slow link gave %d bytes and %v, over %d connections", len(got), err, connections)
			}
		})
	}
}
