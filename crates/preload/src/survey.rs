//! Answers `doctor`, from the same tables and decoders that a run would use.

use crate::abi::{is_refused, public_name};
use ::libraries::{Library, Service};
use findings::{FatalError, SURVEY_VARIABLE, Survey, SurveyAnswer};
use rules::libraries::{Support, name_of};
use std::io;

/// Ends the process if it was started for a survey.
pub fn answer_if_asked() {
    if std::env::var_os(SURVEY_VARIABLE).is_some() {
        let survey = serde_json::from_reader(io::stdin().lock());
        let written = survey.and_then(|survey| serde_json::to_string(&answer(survey))).map(|text| println!("{text}"));
        std::process::exit(written.is_err().into());
    }
}

fn answer(survey: Survey) -> SurveyAnswer {
    let calls = survey.symbols.iter().filter(|symbol| is_refused(symbol)).map(|symbol| public_name(symbol).into());
    let mut answer = SurveyAnswer { calls: calls.collect(), ..SurveyAnswer::default() };
    for file in &survey.libraries {
        if let Some(library) = Library::named(name_of(file.as_ref())) {
            answer.calls.extend(refused_calls(library, &survey.symbols));
        } else if let Some(library) = rules::libraries::Library::of_file(file)
            && library.support == Support::Refused
        {
            answer.libraries.push(library.name.into());
        }
    }
    for texts in survey.modules {
        match backend_cpu::unsupported_in(texts) {
            Ok(found) => answer.in_kernels.extend(found),
            Err(FatalError::BadPtx { detail }) => answer.bad_modules.push(detail),
            Err(other) => answer.bad_modules.push(format!("{other:?}")),
        }
    }
    answer
}

fn refused_calls(library: Library, symbols: &[String]) -> Vec<String> {
    let is_its_own = |symbol: &&String| {
        symbol.starts_with(library.prefix()) && symbol.starts_with("cublasLt") == (library == Library::BlasLt)
    };
    let is_refused = |symbol: &&String| matches!(library.service(symbol), Service::Refused);
    symbols.iter().filter(is_its_own).filter(is_refused).map(|symbol| public_name(symbol).into()).collect()
}
