#include "textflag.h"

// FOLD carries sum forward by a block, and adds the 64 bytes that lie there.
#define FOLD(offset, sum) \
	VPCLMULQDQ $0x00, Z4, sum, Z5  \
	VPCLMULQDQ $0x11, Z4, sum, sum \
	VPTERNLOGQ $0x96, offset(SI), Z5, sum

// func fold(register uint32, blocks []byte, factors *[2]uint64) uint32
TEXT ·fold(SB), 0, $256-44
	MOVL            register+0(FP), AX
	MOVQ            blocks_base+8(FP), SI
	MOVQ            blocks_len+16(FP), CX
	MOVQ            factors+32(FP), DX
	VBROADCASTI32X4 (DX), Z4
	VMOVD           AX, X0
	VPXORQ          0(SI), Z0, Z0
	VMOVDQU64       64(SI), Z1
	VMOVDQU64       128(SI), Z2
	VMOVDQU64       192(SI), Z3
	SUBQ            $256, CX

block:
	ADDQ $256, SI
	FOLD(0, Z0)
	FOLD(64, Z1)
	FOLD(128, Z2)
	FOLD(192, Z3)
	SUBQ $256, CX
	JA   block

	VMOVDQU64 Z0, 0(SP)
	VMOVDQU64 Z1, 64(SP)
	VMOVDQU64 Z2, 128(SP)
	VMOVDQU64 Z3, 192(SP)
	VZEROUPPER
	XORL      AX, AX

word:
	CRC32Q (SP)(CX*8), AX
	INCQ   CX
	CMPQ   CX, $32
	JB     word

	MOVL AX, ret+40(FP)
	RET
