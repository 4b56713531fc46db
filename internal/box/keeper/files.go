package keeper

import (
	"cmp"

	"golang.org/x/sys/unix"

	"github.com/lockrun/lockrun/internal/box/protocol"
	"github.com/lockrun/lockrun/internal/sandbox"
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
	err = caller.Send(protocol.VerbOK, reply.With(protocol.FieldRenewIn, loan.RenewIn), loan.Socket)
	unix.Close(loan.Socket)
	for err == nil {
		if caller.IsReadable(reviveMillis) {
			err = k.renew(caller, loan)
			continue
		}
		_ = k.life.unlessStopped(func(frozen bool) error {
			if !frozen {
				loan.Revive()
			}
			return nil
		})
	}
	return nil
}

// renew answers the next message of a caller that has a loan. An error ends the loan.
func (k *keeper) renew(caller *protocol.Conn, loan sandbox.Loan) error {
	request, err := caller.Receive()
	if err != nil || request.Verb != protocol.VerbRenew || loan.RenewIn == "" {
		return cmp.Or(err, protocol.ErrMalformed)
	}
	done, err := k.life.admit()
	if err == nil {
		paths := loan.Renew(request.All(protocol.FieldPath))
		done()
		return caller.Send(protocol.VerbOK, protocol.Fields{}.With(protocol.FieldPath, paths...))
	}
	caller.Reply(nil, err)
	return err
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
