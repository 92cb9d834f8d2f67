package main

import (
	"reflect"
	"time"

	cns "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

// The parts of the CNS API that are newer than Debian's govmomi. Go's names are those on the wire.

type reference = types.ManagedObjectReference

type snapshotSpec struct {
	Volume      cns.CnsVolumeId `xml:"volumeId"`
	Snapshot    cns.CnsVolumeId `xml:"snapshotId"`
	Description string          `xml:"description"`
}

type createSpec struct {
	cns.CnsVolumeCreateSpec
	Source *snapshotSpec `xml:"volumeSource"`
}

type CnsCreateVolume struct {
	This  reference    `xml:"_this"`
	Specs []createSpec `xml:"createSpecs"`
}

type CnsCreateSnapshots struct {
	This reference    `xml:"_this"`
	Spec snapshotSpec `xml:"snapshotSpecs"`
}

type CnsDeleteSnapshots struct {
	This reference    `xml:"_this"`
	Spec snapshotSpec `xml:"snapshotDeleteSpecs"`
}

type CnsQuerySnapshots struct {
	This   reference      `xml:"_this"`
	Spec   *snapshotSpec  `xml:"snapshotQueryFilter>snapshotQuerySpecs"`
	Cursor *cns.CnsCursor `xml:"snapshotQueryFilter>cursor"`
}

type CnsReconfigVolumePolicy struct {
	This   reference       `xml:"_this"`
	Volume cns.CnsVolumeId `xml:"volumePolicyReconfigSpecs>volumeId"`
	Policy string          `xml:"volumePolicyReconfigSpecs>profile>profileId"`
}

type CnsSnapshot struct {
	ID          cns.CnsVolumeId `xml:"snapshotId"`
	Volume      cns.CnsVolumeId `xml:"volumeId"`
	Description string          `xml:"description"`
	Created     time.Time       `xml:"createTime"`
}

type snapshotEntry struct {
	Snapshot *CnsSnapshot                `xml:"snapshot,omitempty"`
	Error    *types.LocalizedMethodFault `xml:"error,omitempty"`
}

type CnsSnapshotQueryResult struct {
	Entries []snapshotEntry `xml:"entries"`
	Cursor  cns.CnsCursor   `xml:"cursor"`
}

// result has the fields of every kind of CnsVolumeOperationResult.
type result struct {
	Volume   *cns.CnsVolumeId            `xml:"volumeId,omitempty"`
	Fault    *types.LocalizedMethodFault `xml:"fault,omitempty"`
	DiskUUID string                      `xml:"diskUUID,omitempty"`
	Snapshot *CnsSnapshot                `xml:"snapshot,omitempty"`
}

type CnsVolumeOperationBatchResult struct {
	Results []result `xml:"volumeResults"`
}

type CnsFault struct{ types.MethodFault }
type CnsVolumeNotFoundFault struct{ types.MethodFault }
type CnsSnapshotNotFoundFault struct{ types.MethodFault }
type CnsAlreadyRegisteredFault struct{ types.MethodFault }

type CnsTaskResponse struct {
	Task reference `xml:"returnval"`
}

type taskBody struct{ Res *CnsTaskResponse }

func (taskBody) Fault() *soap.Fault { return nil }

func init() {
	requests := []any{CnsCreateVolume{}, CnsCreateSnapshots{}, CnsDeleteSnapshots{}, CnsQuerySnapshots{}, CnsReconfigVolumePolicy{}}
	for _, request := range requests {
		types.Add("vsan:"+reflect.TypeOf(request).Name(), reflect.TypeOf(request))
	}
}
