//! The calls that nvcc's generated code makes before `main` and at exit.

use super::modules::{Wrapper, image_at};
use crate::abi::{In, Out, Redundant, Served, Text, api, serve};
use crate::process::REGISTRY;
use backend_cpu::{DeviceCode, FunctionHandle, ModuleHandle};

/// The bytes stay mapped until the object unregisters them, which it does before it is unloaded.
pub extern "C" fn register_fatbin(wrapper: In<Wrapper>) -> ModuleHandle {
    // The generated code stores nothing through the handle, but it is declared as a pointer.
    let handle = ModuleHandle(Box::leak(Box::new(wrapper.address())) as *mut u64 as u64);
    serve("cudaRegisterFatBinary", false, None, &|_| {
        let wrapper = wrapper.get()?;
        REGISTRY.add_code(handle, DeviceCode::registered(image_at(wrapper.image)?, wrapper.objects()?));
        Ok(())
    });
    handle
}

/// Called before the host first touches a `__managed__` variable. Returns whether it succeeded.
pub extern "C" fn initialize_module(code: ModuleHandle) -> u8 {
    let status = serve("cudaInitModule", false, None, &|call| {
        for pointer in REGISTRY.managed_pointers(code) {
            let address = call.enter()?.symbol(pointer)?.address();
            // SAFETY: the program registered this as the place of its pointer to the variable.
            unsafe { (pointer as *mut u64).write(address) };
        }
        Ok(())
    });
    (status == 0).into()
}

api! {
    fn __cudaRegisterFatBinaryEnd(_call) {
        Ok(())
    }
    fn __cudaUnregisterFatBinary(_call, code: ModuleHandle) {
        super::texture_references::forget(code);
        REGISTRY.remove_code(code);
        Ok(())
    }
    fn __cudaRegisterFunction(_call, code: ModuleHandle, stub: FunctionHandle, _also_name: Redundant, name: Text) {
        REGISTRY.add_kernel(code, stub, name.get()?);
        Ok(())
    }
    fn __cudaRegisterVar(_call, code: ModuleHandle, stand_in: u64, _also_name: Redundant, name: Text) {
        REGISTRY.add_variable(code, stand_in, name.get()?);
        Ok(())
    }
    fn __cudaRegisterManagedVar(_call, code: ModuleHandle, pointer: u64, _also_name: Redundant, name: Text) {
        REGISTRY.add_managed_variable(code, pointer, name.get()?);
        Ok(())
    }
    fn __cudaRegisterHostVar(_call, code: ModuleHandle, name: Text, stand_in: u64) {
        REGISTRY.add_variable(code, stand_in, name.get()?);
        Ok(())
    }
    // The stub's address serves as the kernel's handle everywhere.
    fn __cudaGetKernel(_call, kernel: Out<FunctionHandle>, stub: FunctionHandle) {
        kernel.set(stub)
    }
}
