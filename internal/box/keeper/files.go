package keeper

import (
	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
)

// reviveMillis is how often a lent executor is continued, in case a command has stopped it.
const reviveMillis = 250

// lendExecutor gives the caller an executor in the sandbox. The box is in use until the caller hangs up.
func (k *keeper) lendExecutor(caller *protocol.Conn, request protocol.Message) error {
	temporary := k.life.markTemporary(request.Has(protocol.FieldTemporary))
	done, err := k.life.admit()
	if err != nil {
		return err
	}
	loan, err := k.sandbox.LendExecutor(request.Get(protocol.FieldUser), request.Has(protocol.FieldAllOwners), request.All(protocol.FieldPath))
	done()
	if err != nil {
		return err
	}
	defer loan.Begin()()
	reply := protocol.Fields{}.WithNumber(protocol.FieldRoom, loan.Room).With(protocol.FieldPath, loan.Paths...).WithFlag(protocol.FieldTemporary, temporary)
	err = caller.Send(protocol.VerbOK, reply, loan.Socket)
	unix.Close(loan.Socket)
	for err == nil && !caller.IsReadable(reviveMillis) {
		_ = k.life.unlessStopped(func(frozen bool) error {
			if !frozen {
				loan.Revive()
			}
			return nil
		})
	}
	return nil
}

// measureRoom answers a caller whose data does not fit in the estimate that came with its executor.
func (k *keeper) measureRoom() (protocol.Fields, error) {
	done, err := k.life.admit()
	if err != nil {
		return nil, err
	}
	done() // a slow walk must not delay a pause or a stop
	room, countsUnnamed := k.sandbox.MeasureRoom()
	return protocol.Fields{}.WithNumber(protocol.FieldRoom, room).WithFlag(protocol.FieldCountsUnnamed, countsUnnamed), nil
}
