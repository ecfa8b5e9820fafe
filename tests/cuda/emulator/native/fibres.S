// The two things that C++ cannot say, for the System V ABI of x86-64.
    .intel_syntax noprefix
    .text

// void switch_stacks(void **save, void *resume)
    .globl switch_stacks
switch_stacks:
    .irp register, rbp, rbx, r12, r13, r14, r15
    push \register
    .endr
    mov [rdi], rsp
    mov rsp, rsi
    .irp register, r15, r14, r13, r12, rbx, rbp
    pop \register
    .endr
    ret

// void call_kernel(void *kernel, const uintptr_t *arguments, size_t count), with an even count of
// at least 6. A stack trace ends here, and so does the chain of frame pointers.
    .globl call_kernel
call_kernel:
    .cfi_startproc
    .cfi_undefined rip
    push rbp
    push rbx
    mov rbx, rsp
    xor ebp, ebp
    push rbp
    mov rax, rdi
1:  push [rsi + 8 * rdx - 8]
    dec rdx
    jnz 1b
    .irp register, rdi, rsi, rdx, rcx, r8, r9
    pop \register
    .endr
    call rax
    mov rsp, rbx
    pop rbx
    pop rbp
    ret
    .cfi_endproc

    .section .note.GNU-stack, "", @progbits
